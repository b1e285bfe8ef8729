/* Where `--split` cuts a window. Each int is an exit status. */
#pragma once

#include "client/profctl/cli/options.h"
#include "schema/session/plan.h"

enum {
    SERIES_MOST_FILES = 9999
};

struct split {
    enum {
        SPLIT_BY_TIME,
        SPLIT_BY_STEPS,
        SPLIT_BY_SIZE,
    } unit;
    int64_t amount;
};

int split_parse(const struct arguments *arguments, struct split *split);

/* The end of each file of a series. Zeroed memory is empty. */
struct cuts {
    int64_t *ends;
    size_t count;
    size_t capacity;
};

/* For the reader's window, by time or by steps. The last end is the window's. */
int cuts_find(struct reader *reader, struct split split, struct cuts *cuts);
void cuts_free(struct cuts *cuts);

/* Guesses how events are spread over the reader's window, from the index of chunks alone. */
struct density {
    struct plan plans[EVENT_KIND_END];
};

void density_read(struct density *density, struct reader *reader);
void density_free(struct density *density);
double density_events_before(const struct density *density, int64_t ts);

/* The latest time from `least` to `most` before which there are at most so many events. */
int64_t density_time_of(const struct density *density, double events, int64_t least, int64_t most);
