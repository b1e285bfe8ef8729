#include "client/analysis/stats/percentiles.h"

#include "common/buffer.h"

/* Octave 0 counts the values below 256 one by one. Octave N counts those whose top 8 bits start
 * at bit N, by those bits. */
enum {
    KEPT_BITS = 8,
    BUCKETS = 1 << KEPT_BITS,
    OCTAVES = 64 - KEPT_BITS,
};

static bool add_to_histogram(struct percentiles *percentiles, int64_t value, size_t count)
{
    int octave = value < BUCKETS ? 0 : 64 - KEPT_BITS - __builtin_clzll((uint64_t)value);
    uint64_t **page = &percentiles->octaves[octave];
    if (UNLIKELY(!*page) && !(*page = calloc(BUCKETS, sizeof **page)))
        return false;
    (*page)[value >> octave] += count;
    return true;
}

static bool switch_to_histogram(struct percentiles *percentiles)
{
    percentiles->octaves = calloc(OCTAVES, sizeof *percentiles->octaves);
    bool is_ok = percentiles->octaves != NULL;
    for (size_t index = 0; is_ok && index < percentiles->count; index++)
        is_ok = add_to_histogram(percentiles, percentiles->values[index], 1);
    free(percentiles->values);
    percentiles->values = NULL;
    return is_ok;
}

static inline bool add(struct percentiles *percentiles, int64_t value, size_t count)
{
    if (percentiles->count + count <= PERCENTILES_EXACT_COUNT) {
        if (!ARRAY_RESERVE(percentiles->values, percentiles->capacity, percentiles->count + count))
            return false;
        while (count-- > 0)
            percentiles->values[percentiles->count++] = value;
        return true;
    }
    if (!percentiles->octaves && !switch_to_histogram(percentiles))
        return false;
    percentiles->count += count;
    return add_to_histogram(percentiles, value, count);
}

bool percentiles_add(struct percentiles *percentiles, int64_t value)
{
    return add(percentiles, value, 1);
}

bool percentiles_add_many(struct percentiles *percentiles, int64_t value, size_t count)
{
    return add(percentiles, value, count);
}

int64_t percentiles_get(struct percentiles *percentiles, unsigned percent)
{
    size_t rank = MAX((percentiles->count * percent + 99) / 100, 1);
    if (!percentiles->octaves) {
        qsort(percentiles->values, percentiles->count, sizeof *percentiles->values, compare_int64);
        return percentiles->values[rank - 1];
    }
    for (int octave = 0; octave < OCTAVES; octave++) {
        const uint64_t *page = percentiles->octaves[octave];
        for (int64_t bucket = 0; page && bucket < BUCKETS; bucket++) {
            if (page[bucket] >= rank)
                return (bucket << octave) + ((int64_t)1 << octave) / 2;
            rank -= page[bucket];
        }
    }
    return 0;
}

void percentiles_free(struct percentiles *percentiles)
{
    for (size_t octave = 0; percentiles->octaves && octave < OCTAVES; octave++)
        free(percentiles->octaves[octave]);
    free(percentiles->octaves);
    free(percentiles->values);
}
