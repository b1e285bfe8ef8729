/* The checks that look at processes rather than steps, and what they share. */
#pragma once

#include "client/analysis/doctor/examination.h"
#include "common/clock.h"

doctor_check check_thread_churn, check_oversubscription, check_library_conflict, check_bad_free,
    check_memory_growth, check_error, check_loss;

/* It looks at the findings of all the others, and so comes last. */
doctor_check check_failed_command;

/* The most findings of one kind, as SQL. */
#define MOST_FINDINGS "10"

/* Empty for NULL. Good until the next row. */
static inline const char *string_at(sqlite3_stmt *row, int column)
{
    return sql_column_text(row, column).data;
}

static inline int64_t integer_at(sqlite3_stmt *row, int column)
{
    return sqlite3_column_int64(row, column);
}

static inline const char *file_name_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Appends such as "rank 3 (pid 12) and 7 other processes" to the summary, and adds to the evidence
 * who that one is. */
void finding_name_process(struct finding *finding, struct view *view, int64_t process_id,
                          int64_t process_count);

/* Appends `before` and the quoted name, cut to its first line and a readable length. Nothing if the
 * name is empty. */
void append_quoted(struct buffer *text, const char *before, const char *name);

/* What led up to a moment, and a little of what followed. */
struct time_range window_leading_to(int64_t ts);

/* Has the spans that a process was in when it ended. */
static inline struct time_range last_moments(int64_t end_ts)
{
    return (struct time_range){end_ts - MILLISECOND, end_ts + 1};
}

/* A cause may lie before the window. To the end of the block, this gives the event tables another
 * one; the plain tables keep the user's. */
#define LOOK_AT(view, range)                                                                       \
    CLEANUP(look_back) struct other_window other_window = look_at(view, range)

struct other_window {
    struct selection *selection;
    struct time_range before;
};

struct other_window look_at(struct view *view, struct time_range range);
void look_back(struct other_window *other);
