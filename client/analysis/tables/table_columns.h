/* The event tables' columns, and where each one's value comes from. */
#pragma once

#include "client/analysis/tables/origin.h"
#include "client/analysis/tables/tables.h"
#include "schema/session/span_finder.h"

enum column_source {
    COLUMN_TS, /* these three are fields that a query can be narrowed by */
    COLUMN_SPAN_OWN_ID,
    COLUMN_PARENT_ID,
    COLUMN_SELF_DUR,
    COLUMN_NAME,
    COLUMN_CATEGORY,
    COLUMN_PID,
    COLUMN_TID,
    COLUMN_OTHER_TID,
    COLUMN_PROCESS_ID,
    COLUMN_THREAD_ID,
    COLUMN_STEP,
    COLUMN_ARGS,
    COLUMN_COUNTER_VALUE,
    COLUMN_ALLOCATION_KIND,
    COLUMN_HOST,
    COLUMN_RANK,
    COLUMN_SESSION,
    COLUMN_GPU_ID,
    COLUMN_GPU_UUID,
    COLUMN_STREAM,
    COLUMN_LAUNCH_TS,
    COLUMN_LAUNCH_LATENCY,
    COLUMN_LAUNCH_NAME,
    COLUMN_LAUNCH_STEP,
    COLUMN_CALLER_ID, /* the span that a call, or the launch of some work, is in */
    COLUMN_CALLER_NAME,
    COLUMN_STACK,     /* the part named by `detail` */
    COLUMN_INTEGER,   /* the field named by `detail` */
    COLUMN_REFERENCE, /* the same, but NULL for 0 */
    COLUMN_FLAG,      /* whether the flag `detail` is set */
};

struct table_column {
    const char *name;
    enum column_source source;
    int detail;
};

/* Appends "(name TYPE, …" and returns how many there are. */
int event_table_append_columns(struct buffer *sql, const struct event_table *table,
                               bool omits_origins);

/* What one row needs beyond the reader. Start it zeroed. */
struct row_context {
    struct step_finder step;
    struct buffer json;
    struct escaped_strings escaped;
    struct span_finder spans;
    struct origin origin;
    int64_t gpu_id;
    struct buffer gpu_uuid;
};

void row_context_free(struct row_context *row);

void table_column_result(sqlite3_context *result, struct reader *reader, struct row_context *row,
                         const struct table_column *column, const struct loaded_chunk *chunk,
                         const struct event *event);
