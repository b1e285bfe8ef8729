/* Points on three interleaved spirals, each labelled with its arm. */
#pragma once

#include <stdint.h>

enum {
    INPUTS = 2,
    CLASSES = 3,
    BATCH_SIZE = 64,
};

struct batch {
    float inputs[BATCH_SIZE][INPUTS];
    int labels[BATCH_SIZE];
};

/* From -1 to 1. */
float random_uniform(uint64_t *state);

void dataset_generate(struct batch *batch, uint64_t *random);
