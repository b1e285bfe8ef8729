/* The writer as its own files see it. Each part is declared by its owner. Times are `ts` values. */
#pragma once

#include "schema/writer/chunks.h"
#include "schema/writer/commit.h"
#include "schema/writer/history.h"
#include "schema/writer/maintenance.h"
#include "schema/writer/names.h"
#include "schema/writer/rewrite.h"
#include "schema/writer/space.h"
#include "schema/writer/streams.h"
#include "schema/writer/timeline.h"

struct writer {
    struct sql sql;
    char *path;
    struct retention retention;
    struct session_time time;
    struct live_state live;
    struct batch_work work;
    struct buffers buffers;
    struct name_cache name_cache;
    struct references references;
    struct transaction transaction;
    struct event_counts counts;
    struct space space;
    struct rewrite rewrite;
    struct maintenance maintenance;
    struct expiry expiry;
};

/* Gives back what was allocated. NULL fails the transaction. */
static inline void *check_allocated(struct writer *writer, void *allocated)
{
    sql_check_memory(&writer->sql, allocated);
    return allocated;
}
