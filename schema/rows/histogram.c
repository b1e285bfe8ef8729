#include "schema/rows/histogram.h"

enum {
    STEPS = 1 << HISTOGRAM_STEP_BITS
};

int64_t histogram_middle_of(unsigned bin, unsigned step_bits)
{
    unsigned shift = MAX(bin >> step_bits, 1U) - 1;
    return ((int64_t)(bin - (shift << step_bits)) << shift) + ((int64_t)1 << shift) / 2;
}

/* ---- Counting ---- */

/* By several bins, so that it seldom happens. */
static bool widen(struct histogram *histogram, unsigned bin)
{
    struct histogram old = *histogram;
    unsigned first = bin - bin % STEPS;
    unsigned end = MAX(first + STEPS, (unsigned)old.first_bin + old.bin_count);
    first = old.counts ? MIN(first, (unsigned)old.first_bin) : first;
    struct histogram wide = {(uint16_t)first, (uint16_t)(end - first), calloc(end - first, 1),
                             old.carries ? calloc(end - first, sizeof *old.carries) : NULL};
    if (!wide.counts || (old.carries && !wide.carries)) {
        histogram_free(&wide);
        return false;
    }
    if (old.counts)
        memcpy(wide.counts + (old.first_bin - first), old.counts, old.bin_count);
    if (old.carries)
        memcpy(wide.carries + (old.first_bin - first), old.carries,
               old.bin_count * sizeof *old.carries);
    histogram_free(&old);
    *histogram = wide;
    return true;
}

bool histogram_add_many(struct histogram *histogram, unsigned bin, uint64_t count)
{
    if (bin - histogram->first_bin >= histogram->bin_count && !widen(histogram, bin))
        return false;
    unsigned place = bin - histogram->first_bin;
    count += histogram->counts[place];
    histogram->counts[place] = (uint8_t)count;
    if (count <= UINT8_MAX)
        return true;
    if (!histogram->carries)
        histogram->carries = calloc(histogram->bin_count, sizeof *histogram->carries);
    if (histogram->carries)
        histogram->carries[place] += count - (uint8_t)count;
    return histogram->carries != NULL;
}

static uint64_t count_at(const struct histogram *histogram, unsigned place)
{
    return histogram->counts[place] + (histogram->carries ? histogram->carries[place] : 0);
}

unsigned histogram_bin_at(const struct histogram *histogram, uint64_t place)
{
    unsigned at = 0;
    while (at + 1 < histogram->bin_count && count_at(histogram, at) <= place)
        place -= count_at(histogram, at++);
    return histogram->first_bin + at;
}

void histogram_free(struct histogram *histogram)
{
    free(histogram->counts);
    free(histogram->carries);
}

/* ---- Stored ---- */

/* Bins must come in rising order. */
static inline void encode_bin(struct stored_histogram *stored, unsigned bin, uint64_t count)
{
    if (count == 0)
        return;
    uint8_t *place = stored->bytes + stored->size;
    if (bin > stored->next_bin) {
        *place++ = 0;
        place = varint_write(place, bin - stored->next_bin);
    }
    stored->size = (size_t)(varint_write(place, count) - stored->bytes);
    stored->next_bin = bin + 1;
}

struct text histogram_encode(const struct histogram *histogram, struct stored_histogram *stored)
{
    stored->size = stored->next_bin = 0;
    for (unsigned place = 0; place < histogram->bin_count; place++)
        encode_bin(stored, histogram->first_bin + place, count_at(histogram, place));
    return (struct text){(const char *)stored->bytes, stored->size};
}

bool histogram_walk_next(struct histogram_walk *walk)
{
    uint64_t empty_bins = 0;
    walk->count = varint_read(&walk->input);
    if (walk->count == 0) {
        empty_bins = varint_read(&walk->input);
        walk->count = varint_read(&walk->input);
    }
    if (walk->count == 0 || empty_bins >= HISTOGRAM_BINS - walk->next_bin)
        return false;
    walk->bin = walk->next_bin + (unsigned)empty_bins;
    walk->next_bin = walk->bin + 1;
    return true;
}

/* ---- In SQL ---- */

static struct histogram_walk walk_of_value(sqlite3_value *value)
{
    const char *bytes = sqlite3_value_blob(value);
    return histogram_walk_of(bytes ? (struct text){bytes, (size_t)sqlite3_value_bytes(value)}
                                   : text_of(""));
}

static void give_result(sqlite3_context *context, const struct stored_histogram *stored)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): that is how SQLite defines SQLITE_TRANSIENT */
    sqlite3_result_blob(context, stored->bytes, (int)stored->size, SQLITE_TRANSIENT);
}

static unsigned next_bin_or_end(struct histogram_walk *walk)
{
    return histogram_walk_next(walk) ? walk->bin : HISTOGRAM_BINS;
}

static void add_two(sqlite3_context *context, int count, sqlite3_value **values)
{
    (void)count;
    struct histogram_walk a = walk_of_value(values[0]);
    struct histogram_walk b = walk_of_value(values[1]);
    struct stored_histogram sum;
    sum.size = sum.next_bin = 0;
    unsigned a_bin = next_bin_or_end(&a);
    unsigned b_bin = next_bin_or_end(&b);
    for (unsigned bin; (bin = MIN(a_bin, b_bin)) < HISTOGRAM_BINS;) {
        encode_bin(&sum, bin, (a_bin == bin ? a.count : 0) + (b_bin == bin ? b.count : 0));
        a_bin = a_bin == bin ? next_bin_or_end(&a) : a_bin;
        b_bin = b_bin == bin ? next_bin_or_end(&b) : b_bin;
    }
    give_result(context, &sum);
}

static void add_to_sum(sqlite3_context *context, int count, sqlite3_value **values)
{
    (void)count;
    uint64_t *counts = sqlite3_aggregate_context(context, HISTOGRAM_BINS * sizeof *counts);
    for (struct histogram_walk walk = walk_of_value(values[0]);
         counts && histogram_walk_next(&walk);)
        counts[walk.bin] += walk.count;
}

static void finish_sum(sqlite3_context *context)
{
    const uint64_t *counts = sqlite3_aggregate_context(context, 0);
    struct stored_histogram sum;
    sum.size = sum.next_bin = 0;
    for (unsigned bin = 0; counts && bin < HISTOGRAM_BINS; bin++)
        encode_bin(&sum, bin, counts[bin]);
    give_result(context, &sum);
}

void histogram_functions_register(struct sql *sql)
{
    const int flags = SQLITE_UTF8 | SQLITE_DETERMINISTIC;
    if (!sql->error && (sqlite3_create_function(sql->db, "profd_add_histograms", 2, flags, NULL,
                                                add_two, NULL, NULL) != SQLITE_OK ||
                        sqlite3_create_function(sql->db, "profd_sum_histograms", 1, flags, NULL,
                                                NULL, add_to_sum, finish_sum) != SQLITE_OK))
        sql_note_error(sql);
}
