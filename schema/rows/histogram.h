/*
 * Log-linear histograms of durations.
 *
 * In those that `name_stats` stores, each duration under 16 ns has a bin of its own, and each
 * doubling after that has 8 bins. So a bin's middle is within 6.3% of all that is in it.
 *
 * Stored, a histogram is a varint count for each bin in turn. A count of 0 stands for a run of
 * empty bins, and is followed by their number.
 */
#pragma once

#include "common/varint.h"
#include "schema/sqlite/sql.h"

enum {
    HISTOGRAM_STEP_BITS = 3,
    HISTOGRAM_BINS = (64 - HISTOGRAM_STEP_BITS) << HISTOGRAM_STEP_BITS,
};

/* The daemon has one for each name of each process, so it covers only the bins from the lowest to
 * the highest in use, with a byte for each. Zeroed memory is empty. */
struct histogram {
    uint16_t first_bin;
    uint16_t bin_count;
    uint8_t *counts;
    uint64_t *carries; /* 256 for each time that a count wrapped; NULL until one does */
};

/* Each doubling has 2 to the `step_bits` bins. */
static inline unsigned histogram_bin_of(int64_t dur, unsigned step_bits)
{
    unsigned shift = 63 - step_bits - (unsigned)__builtin_clzll((uint64_t)dur | 1U << step_bits);
    return (shift << step_bits) + (unsigned)((uint64_t)dur >> shift);
}

int64_t histogram_middle_of(unsigned bin, unsigned step_bits);

/* False if memory ran out. */
bool histogram_add_many(struct histogram *histogram, unsigned bin, uint64_t count);

static inline bool histogram_add_one(struct histogram *histogram, unsigned bin)
{
    unsigned place = bin - histogram->first_bin;
    if (UNLIKELY(place >= histogram->bin_count || histogram->counts[place] == UINT8_MAX))
        return histogram_add_many(histogram, bin, 1);
    histogram->counts[place]++;
    return true;
}

/* To one that is to be stored. */
static inline bool histogram_add(struct histogram *histogram, int64_t dur)
{
    return histogram_add_one(histogram, histogram_bin_of(MAX(dur, 0), HISTOGRAM_STEP_BITS));
}

/* The bin of the value that has `place` of them before it. */
unsigned histogram_bin_at(const struct histogram *histogram, uint64_t place);

void histogram_free(struct histogram *histogram);

struct stored_histogram {
    size_t size;
    unsigned next_bin;
    uint8_t bytes[(HISTOGRAM_BINS + 1) * VARINT_MAX_SIZE];
};

struct text histogram_encode(const struct histogram *histogram, struct stored_histogram *stored);

/* Goes through the bins of a stored histogram that are in use. */
struct histogram_walk {
    struct byte_reader input;
    unsigned next_bin;
    unsigned bin;
    uint64_t count;
};

static inline struct histogram_walk histogram_walk_of(struct text stored)
{
    return (struct histogram_walk){.input = byte_reader_of(stored)};
}

/* Damaged bytes end the walk early. */
bool histogram_walk_next(struct histogram_walk *walk);

/* Gives the connection `profd_add_histograms(a, b)` and the aggregate `profd_sum_histograms(a)`. */
void histogram_functions_register(struct sql *sql);
