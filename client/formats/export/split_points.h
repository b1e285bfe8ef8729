/* Where the files of a series end. */
#pragma once

#include "client/formats/export/export.h"
#include "schema/session/plan.h"

enum {
    SERIES_MOST_FILES = 9999
};

/* Zeroed memory is empty. */
struct split_points {
    int64_t *ends;
    size_t count;
    size_t capacity;
};

/* By time or by steps. The last end is the window's. */
int split_points_find(struct reader *reader, const struct selection *window,
                      const struct series_request *request, struct split_points *points,
                      struct notices *notices);
void split_points_free(struct split_points *points);

/* Guesses how events are spread over a window, from the index of chunks alone. */
struct density {
    struct plan plans[EVENT_KIND_END];
};

void density_read(struct density *density, struct reader *reader, const struct selection *window);
void density_free(struct density *density);
double density_events_before(const struct density *density, int64_t ts);

/* The latest time from `least` to `most` before which there are at most so many events. */
int64_t density_time_of(const struct density *density, double events, int64_t least, int64_t most);
