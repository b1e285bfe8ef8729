/* What `doctor` finds, and `report` shows. docs/doctor.md has each kind's rule. */
#pragma once

#include "client/profctl/cli/table.h"
#include "client/profctl/control/view.h"

/* What puts fatal findings in order. */
struct fatality {
    int64_t process_id;
    int64_t ts;     /* in a job, the earliest is taken for the cause */
    bool is_effect; /* of another process's failure, and so never the cause */
    size_t place;   /* in the order; the examination sets it last */
};

/* The evidence is kept in both of the forms in which it is shown. */
struct finding {
    const char *kind;
    int64_t cost; /* the time of the job that it wastes or puts at risk, as well as that is known */
    bool is_fatal; /* it ended or stopped the job, and so comes before any cost */
    struct fatality fatal;
    struct time_range window; /* one that shows it */
    struct buffer summary;    /* one sentence */
    struct buffer advice;
    struct buffer json; /* the members of an object */
    struct buffer text; /* lines, safe for a terminal */
};

/* Zeroed memory is empty. */
struct findings {
    struct finding **items;
    size_t count;
    size_t capacity;
    struct finding spare;      /* takes what is added after memory ran out */
    bool lacks_memory_samples; /* no process with steps had enough to judge its resident memory */
    bool failed;
};

/* Never NULL. The caller fills in the rest. */
struct finding *findings_add(struct findings *findings, const char *kind);

void finding_add_cell(struct finding *finding, const char *key, struct cell cell);

/* Each column of a row, under its name. An integer whose name is or ends in `dur` is shown as a
 * duration, `ts` as a time, and `bytes` as a size. */
void finding_add_row(struct finding *finding, sqlite3_stmt *row);

/* The same, without the columns before `first`. */
void finding_add_columns(struct finding *finding, sqlite3_stmt *row, int first);

/* The rest of a query's rows, as a list under one key. Give the query a LIMIT. */
void finding_add_rows(struct finding *finding, const char *key, struct sql *sql,
                      sqlite3_stmt *rows);

/* An array of objects. */
void findings_append_json(struct buffer *json, const struct findings *findings,
                          const struct view *view);
void finding_append_command(struct buffer *line, const struct finding *finding,
                            const struct view *view);

void findings_free(struct findings *findings);
