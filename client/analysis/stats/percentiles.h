/* Percentiles of durations in bounded memory: exact for few values, and then within 0.4%. */
#pragma once

#include "schema/rows/histogram.h"

/* Zeroed memory is empty. */
struct percentiles {
    size_t count;
    int64_t *values;
    size_t capacity;
    struct histogram histogram; /* has them all, once there are too many to keep */
};

/* Adds a duration that occurs `count` times. False if memory ran out. */
bool percentiles_add(struct percentiles *percentiles, int64_t dur, size_t count);

/* 0 if there are none. */
int64_t percentiles_get(struct percentiles *percentiles, unsigned percent);

void percentiles_free(struct percentiles *percentiles);
