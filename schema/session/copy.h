/* Copies a window of a session, live or not, into a stopped session of its own. */
#pragma once

#include "schema/session/reader.h"

/* A row for the copy's `meta`. */
struct copy_fact {
    const char *key;
    struct sql_value value;
};

struct copy_request {
    struct sql *out; /* an empty database, which is worthless after a failure */
    const char *name;
    int64_t max_size;     /* 0 for any */
    int64_t stored_until; /* 0, or the time after which the source could not be written */

    /* What `profctl stacks` needs from outside the window. */
    bool has_earlier_exceptions;
    const struct hash_map *ended_ones; /* NULL, or processes whose last moments are wanted */
    struct time_range later_dumps;     /* all of that time are wanted; empty for none */

    const struct copy_fact *facts;
    size_t fact_count;

    /* Called now and then; false gives up. May be NULL. */
    bool (*should_go_on)(void *context, size_t done, size_t total);
    void *context;
};

/* Takes the selection's window and processes. Events keep their whole extent and their ids. With
 * some processes only, nothing of the others comes along: no name, and no count. Fails with
 * -ENOSPC if the copy does not fit. A failure to read is also left in the reader. */
int session_copy(struct reader *reader, const struct selection *selection,
                 const struct session_summary *source, const struct copy_request *request,
                 struct failure *failure);
