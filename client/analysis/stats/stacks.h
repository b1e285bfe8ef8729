/* The spans that each thread is inside at a moment. */
#pragma once

#include "client/analysis/session/session.h"

/* NO_LABEL and a buffer without data stand for none. */
struct stack_span {
    int64_t pid;
    int64_t rank;
    int64_t tid;
    int64_t step;
    int64_t depth;
    int64_t dur; /* so far */
    bool is_start_unknown;
    struct buffer host;
    struct buffer process;
    struct buffer thread;
    struct buffer name;
    struct buffer category;
    struct buffer args; /* a JSON object */
};

/* Thread by thread, outermost first. Zeroed memory is empty. */
struct stacks {
    struct stack_span *spans;
    size_t count;
    size_t capacity;
};

/* It takes the selection's processes, and not its window. One that has fallen silent is shown as it
 * was last heard from, and with `has_ended_ones` so is one that had ended by then. */
int stacks_find(struct session *session, const struct selection *selection, int64_t moment,
                bool has_ended_ones, struct stacks *stacks, struct notices *notices);

void stacks_free(struct stacks *stacks);

/* For a column that holds a pid, a tid or a rank. */
static inline int64_t label_in_column(sqlite3_stmt *row, int column)
{
    return sqlite3_column_type(row, column) == SQLITE_NULL ? NO_LABEL
                                                           : sqlite3_column_int64(row, column);
}
