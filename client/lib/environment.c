#include "client/lib/environment.h"

#include "common/text.h"

/* Settings that bear on speed or say where a process belongs. A trailing = makes it one name. */
static const char *const allowed[] = {
    "OMP_",
    "GOMP_",
    "KMP_",
    "MKL_",
    "OPENBLAS_",
    "DNNL_",
    "ONEDNN_",
    "NUMEXPR_",
    "MALLOC_",
    "CUDA_",
    "CUBLAS_",
    "CUDNN_",
    "NCCL_",
    "NVIDIA_",
    "GLOO_",
    "UCX_",
    "FI_",
    "TORCH_",
    "PYTORCH_",
    "TORCHINDUCTOR_",
    "TRITON_",
    "XLA_FLAGS=",
    "XLA_PYTHON_",
    "MXNET_",
    "PROFD_",
    "TORCHELASTIC_",
    "LD_PRELOAD=",
    "LD_LIBRARY_PATH=",
    "PYTHONPATH=",
    "VIRTUAL_ENV=",
    "CONDA_PREFIX=",
    "GLIBC_TUNABLES=",
    "RANK=",
    "LOCAL_RANK=",
    "WORLD_SIZE=",
    "LOCAL_WORLD_SIZE=",
    "MASTER_ADDR=",
    "MASTER_PORT=",
    "SLURM_JOB_ID=",
    "SLURM_JOB_NAME=",
    "SLURM_JOB_START_TIME=",
    "SLURM_JOB_END_TIME=",
    "SLURM_STEP_ID=",
    "SLURM_PROCID=",
    "SLURM_NTASKS=",
    "SLURM_CPUS_PER_TASK=",
    "OMPI_COMM_WORLD_",
};

/* A vendor's prefix also covers its credentials, as in NVIDIA_API_KEY. */
static const char *const secret_words[] = {
    "KEY",  "TOKEN",  "SECRET", "PASS",    "PWD",  "CREDENTIAL",
    "AUTH", "COOKIE", "JWT",    "PRIVATE", "CERT",
};

static bool names_a_secret(const char *variable, const char *equals)
{
    for (size_t index = 0; index < COUNT_OF(secret_words); index++) {
        const char *found = strcasestr(variable, secret_words[index]);
        if (found && found < equals)
            return true;
    }
    return false;
}

static bool holds_url_credentials(const char *value)
{
    const char *url = strstr(value, "://");
    return url && strpbrk(url, "@?");
}

bool environment_may_store(const char *variable)
{
    const char *equals = strchr(variable, '=');
    for (size_t index = 0; equals && index < COUNT_OF(allowed); index++) {
        if (starts_with(variable, allowed[index]))
            return !names_a_secret(variable, equals) && !holds_url_credentials(equals);
    }
    return false;
}
