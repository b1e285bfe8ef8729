/* The spans of a selection, summed up by name. A span counts with the part of it that is in the
 * window. */
#pragma once

#include "client/analysis/session/session.h"
#include "client/analysis/stats/percentiles.h"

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
    /* Only functions have the rest. A state goes by its name in the table, and by that in data. */
    SORT_BY_SHARE,
    SORT_BY_ON_CPU,
    SORT_BY_NO_CPU,
    SORT_BY_NO_GIL,
    SORT_BY_BLOCKED,
    SORT_BY_IDLE,
    SORT_BY_WAITING_FOR_CPU,
    SORT_BY_WAITING_FOR_GIL,
};

struct statistics_request {
    enum figure sort;  /* figures go from the largest down, and names alphabetically */
    bool is_exact;     /* every span is read, however many there are */
    bool ignores_gaps; /* otherwise the notices say what the selection misses */
};

struct statistics_row {
    int64_t name_id;
    int64_t figures[FIGURES];
    bool has_percentiles; /* false if some of its spans are known only as sums */
    struct percentiles durations;
    char *name; /* only when sorted by it */
};

/* Zeroed memory is empty. */
struct statistics {
    struct statistics_row *rows;
    size_t count;
    size_t capacity;
    bool has_outline;     /* some figures are by whole minutes, and from histograms */
    bool has_stored_sums; /* they stood in for spans, which only percentiles show */
};

int statistics_find(struct session *session, const struct selection *selection,
                    struct statistics_request request, struct statistics *statistics,
                    struct notices *notices);

void statistics_free(struct statistics *statistics);
