/* What an analysis reads: one session, or many that are merged. */
#pragma once

#include "common/notices.h"
#include "schema/session/reader.h"

/* Zeroed memory may be closed. */
struct session {
    struct reader reader;
    struct session_summary summary;
    struct selection of_sql; /* what its SQL shows; see session_enable_sql */
    const char *path;        /* the opener's string, for messages; NULL for many */
    bool is_plain_export;    /* it has ordinary tables, and no chunks */
};

/* What an analysis looks at outside its window, beyond what the SQL views do. A merge leaves out
 * the rest. */
struct margins {
    int64_t steps_around;   /* of each process, on each side, with their events */
    int64_t running_before; /* spans that ran so long before the window are judged too */
    int64_t first_steps;    /* of each process, without their events */
};

/* These leave the reason for a failure in the reader. */
bool session_open_file(struct session *session, const char *path);
bool session_open_descriptor(struct session *session, int file, const char *name);

/* Notes what has gone wrong in the reader, if anything has, and then gives -EIO. */
int session_check(const struct session *session, struct notices *notices);

int session_refuse_plain_export(const struct session *session, struct notices *notices);

static inline void reader_close(struct reader *reader)
{
    sql_close(&reader->sql);
    reader_release(reader);
}

static inline void session_close(struct session *session)
{
    reader_close(&session->reader);
}

#define AUTO_SESSION CLEANUP(session_close) struct session

static inline bool session_is_stopped(const struct session_summary *summary)
{
    return strcmp(summary->state, "stopped") == 0;
}

/* For a column that holds a pid, a tid or a rank. */
static inline int64_t label_in_column(sqlite3_stmt *row, int column)
{
    return sqlite3_column_type(row, column) == SQLITE_NULL ? NO_LABEL
                                                           : sqlite3_column_int64(row, column);
}
