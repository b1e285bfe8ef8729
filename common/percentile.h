/*
 * Every median and percentile in profd is by nearest rank: it is the least of the values that at
 * least that share of them do not exceed. So it is always one of the values, and the median of an
 * even number is the lower of the middle two.
 */
#pragma once

#include "common/base.h"

/* Where it is among `count` values in rising order, from 0. */
static inline size_t percentile_place(size_t count, unsigned percent)
{
    return MAX((count * percent + 99) / 100, 1) - 1;
}

/* Sorts the values. 0 if there are none. */
static inline int64_t percentile_of(int64_t *values, size_t count, unsigned percent)
{
    if (count == 0)
        return 0;
    qsort(values, count, sizeof *values, compare_int64);
    return values[percentile_place(count, percent)];
}

static inline int64_t median_of(int64_t *values, size_t count)
{
    return percentile_of(values, count, 50);
}
