/* The spans of a reader's window, summed up by name. A span counts with the part of it that is in
 * the window. Failures are left in the reader. */
#pragma once

#include "client/analysis/stats/percentiles.h"
#include "schema/session/reader.h"

enum figure {
    FIGURE_COUNT,
    FIGURE_TOTAL,
    FIGURE_SELF,
    FIGURE_MEAN,
    FIGURE_MIN,
    FIGURE_MAX,
    FIGURE_P50,
    FIGURE_P99,
    FIGURES,
    SORT_BY_NAME = FIGURES,
};

struct tally_row {
    int64_t name_id;
    int64_t figures[FIGURES];
    bool has_percentiles; /* false if some of its spans are known only as sums */
    struct percentiles durations;
    char *name; /* only when sorted by it */
};

/* Start it zeroed, but for the first three members. */
struct span_tally {
    struct reader *reader;
    bool is_exact;                            /* every span is read, however many there are */
    void (*under_pin)(struct reader *reader); /* if set, sees the file as the tally does */
    struct tally_row *rows;
    size_t count;
    size_t capacity;
    bool has_outline;  /* some figures are by whole minutes, and from histograms */
    bool has_shortcut; /* stored statistics stood in for spans, which only percentiles show */
};

void span_tally_count(struct span_tally *tally);

/* Figures go from the largest down, and names alphabetically. */
void span_tally_sort(struct span_tally *tally, enum figure figure);

void span_tally_free(struct span_tally *tally);
