/* Which span a thread was in at some time. It is quick for times that are near each other. */
#pragma once

#include "schema/session/plan.h"

/* Zeroed memory is ready for use. */
struct span_finder {
    struct stretch {
        int64_t thread_id;
        int64_t from;
        int64_t to;
        struct plan plan;
        struct loaded_chunk **chunks; /* the plan's, each once it is needed */
    } stretches[4];
    size_t next_to_replace;
};

/* NULL if it was in none. Good until the next call. */
const struct event *span_finder_innermost(struct span_finder *finder, struct reader *reader,
                                          int64_t thread_id, int64_t ts);

void span_finder_free(struct span_finder *finder);
