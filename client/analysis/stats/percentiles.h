/* Percentiles of durations in bounded memory: exact for few values, and then within 0.4%. */
#pragma once

#include "common/base.h"

enum {
    PERCENTILES_EXACT_COUNT = 4096
};

/* Zeroed memory is empty. */
struct percentiles {
    size_t count;
    int64_t *values;
    size_t capacity;
    uint64_t **octaves; /* once there are too many values: counts, in pages made on demand */
};

/* False if memory ran out. */
bool percentiles_add(struct percentiles *percentiles, int64_t value);

/* The same for a value that occurs many times. */
bool percentiles_add_many(struct percentiles *percentiles, int64_t value, size_t count);

/* The least value that at least `percent` of them do not exceed. There must be one. */
int64_t percentiles_get(struct percentiles *percentiles, unsigned percent);

void percentiles_free(struct percentiles *percentiles);
