/* What the parts of a copy share. */
#pragma once

#include "schema/rows/chunk_rows.h"
#include "schema/session/copy.h"
#include "schema/session/gaps.h"
#include "schema/session/scan.h"

struct copy {
    struct reader *reader;
    const struct selection *selection;
    const struct copy_request *request;
    struct sql *out;
    struct chunk_output chunks;
    struct plan plans[EVENT_KIND_END];
    size_t chunks_done;
    size_t chunk_count;
    struct hash_map copied; /* names and threads */
    struct hash_map stats;
    struct minutes outline_minutes;
    struct event_list list;
    struct gap *gaps;
    size_t gap_count;
};

static inline bool copy_is_going_well(const struct copy *copy)
{
    return !copy->out->error && !copy->reader->sql.error;
}

bool copy_has_process(struct copy *copy, int64_t process_id);

/* These two do nothing for an id of 0, or for one that the copy has. */
void copy_process(struct copy *copy, int64_t id);
void copy_thread(struct copy *copy, int64_t id);

/* Of a whole row of `errors`. */
enum {
    ERROR_PROCESS_COLUMN = 7,
    ERROR_THREAD_COLUMN = 8,
};

void copy_error(struct copy *copy, sqlite3_stmt *row);

/* Makes a chunk of the copy's list, and clears that. */
void copy_write_list(struct copy *copy, const struct chunk_track *track);

void copy_events(struct copy *copy, const struct plan *plan);

/* What stacks need from outside the window. Call it when the copy has all that is inside. */
void copy_from_outside(struct copy *copy);
