#include "dataset.h"

#include <math.h>
#include <profd.h>

float random_uniform(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (float)(*state >> 40) / (float)(1 << 23) - 1;
}

void dataset_generate(struct batch *batch, uint64_t *random)
{
    PROFD_SCOPE("data", "generate");
    profd_arg_int("samples", BATCH_SIZE);
    for (int sample = 0; sample < BATCH_SIZE; sample++) {
        int arm = sample % CLASSES;
        float radius = 0.55F + 0.45F * random_uniform(random);
        float angle =
            (float)arm * 2 * (float)M_PI / CLASSES + 5 * radius + 0.3F * random_uniform(random);
        batch->inputs[sample][0] = 2 * radius * cosf(angle);
        batch->inputs[sample][1] = 2 * radius * sinf(angle);
        batch->labels[sample] = arm;
    }
}
