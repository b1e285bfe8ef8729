#include "client/lib/environment.h"
#include "common/base.h"

#include <criterion/criterion.h>

Test(environment, only_listed_settings_without_secrets_may_be_stored)
{
    static const char *const stored[] = {"OMP_NUM_THREADS=4", "NCCL_DEBUG=INFO",
                                         "LD_LIBRARY_PATH=/keys/lib",
                                         "CUDA_VISIBLE_DEVICES=", "RANK=3"};
    static const char *const withheld[] = {"HOME=/home/x",
                                           "HF_TOKEN=x",
                                           "NVIDIA_API_KEY=x",
                                           "NCCL_password=x",
                                           "RANKING=1",
                                           "TORCH_HUB=https://user:word@example.org",
                                           "OMP_"};
    for (size_t index = 0; index < COUNT_OF(stored); index++)
        cr_assert(environment_may_store(stored[index]), "%s", stored[index]);
    for (size_t index = 0; index < COUNT_OF(withheld); index++)
        cr_assert_not(environment_may_store(withheld[index]), "%s", withheld[index]);
}
