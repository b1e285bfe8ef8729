/*
 * Builds the index through which many sessions are read as one; see reader/members.h.
 *
 * It has a session's tables. `processes` and `gpus` also have a `session`, `gpus` has a `host`, and
 * `sessions` lists the members. No stored chunk is copied, so the index grows with the
 * rows in the window, and not with its events.
 */
#pragma once

#include "client/analysis/session/session.h"
#include "schema/session/members.h"

enum gather_depth {
    GATHER_STEPS, /* and processes: enough to explain why a window or a filter matches nothing */
    GATHER_FOR_TRACE, /* no modules or statistics, and steps only if they are asked for */
    GATHER_ALL,
};

/* Zeroed memory is ready for use, once `out` is set to an empty database. */
struct gather {
    struct sql *out;
    struct string_table names;
    struct id_offsets next;
};

struct gather_request {
    struct reader *source;
    struct member *member; /* with its shift; the rest is filled in */
    int64_t host_id;
    const char *label;
    const char *host;                      /* or NULL */
    const struct session_summary *session; /* on its own clock */
    int64_t from;                          /* on the index's */
    int64_t to;
    enum gather_depth depth;
    struct margins margins;
    bool wants_steps;
};

/* Moves `from` and `to` out to what the request's member needs for its `steps_around`. Each member
 * is then added with the widest of these, as one rank's hang is explained by the others' past. */
void gather_widen(const struct gather_request *request, int64_t *from, int64_t *to);

/* Failures are left in `out`, or else in the source's reader. After one of those the index is as it
 * was. */
void gather_begin(struct gather *gather);

void gather_add(struct gather *gather, const struct gather_request *request);

void gather_finish(struct gather *gather, enum gather_depth depth);
void gather_free(struct gather *gather);
