#include "client/analysis/stats/percentiles.h"

#include "common/percentile.h"

enum {
    MOST_KEPT = 4096,
    STEP_BITS = 7,
};

static inline bool add_to_histogram(struct histogram *histogram, int64_t dur, size_t count)
{
    unsigned bin = histogram_bin_of(MAX(dur, 0), STEP_BITS);
    return count == 1 ? histogram_add_one(histogram, bin)
                      : histogram_add_many(histogram, bin, count);
}

bool percentiles_add(struct percentiles *percentiles, int64_t dur, size_t count)
{
    if (percentiles->count + count <= MOST_KEPT) {
        if (!ARRAY_RESERVE(percentiles->values, percentiles->capacity, percentiles->count + count))
            return false;
        while (count-- > 0)
            percentiles->values[percentiles->count++] = dur;
        return true;
    }
    bool is_ok = true;
    if (UNLIKELY(percentiles->values)) {
        for (size_t index = 0; index < percentiles->count; index++)
            is_ok &= add_to_histogram(&percentiles->histogram, percentiles->values[index], 1);
        free(percentiles->values);
        percentiles->values = NULL;
    }
    percentiles->count += count;
    return is_ok && add_to_histogram(&percentiles->histogram, dur, count);
}

int64_t percentiles_get(struct percentiles *percentiles, unsigned percent)
{
    if (percentiles->count <= MOST_KEPT)
        return percentile_of(percentiles->values, percentiles->count, percent);
    size_t place = percentile_place(percentiles->count, percent);
    return histogram_middle_of(histogram_bin_at(&percentiles->histogram, place), STEP_BITS);
}

void percentiles_free(struct percentiles *percentiles)
{
    histogram_free(&percentiles->histogram);
    free(percentiles->values);
}
