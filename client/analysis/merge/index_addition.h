/* One member on its way into the index of gather.h. */
#pragma once

#include "client/analysis/merge/index.h"
#include "schema/session/scan.h"

struct addition {
    struct gather *gather;
    const struct gather_request *request;
    struct member *member;
    struct reader *source;
    struct sql *in;
    struct sql *out;
    int64_t from; /* on the member's own clock */
    int64_t to;
    struct plan plans[EVENT_KIND_END];
};

/* Each statement that reads a member may use these parameters, by number. */
#define SHIFT "?1"
#define PROCESS "?2"
#define THREAD "?3"
#define SPAN "?4"
#define FROM "?5"
#define TO "?6"
#define HOST_ID "?7"
#define LABEL "?8"
#define HOST "?9"
#define FIRST_STEPS "?10"
#define STEPS_AROUND "?11"
#define PROCESS_OR_HOST "coalesce(nullif(process_id, 0) + " PROCESS ", " HOST_ID ")"

/* For a row of `processes` that is called `process`. */
#define IS_IN_WINDOW "process.start_ts <= " TO " AND coalesce(process.end_ts >= " FROM ", 1)"
#define OWN_STEPS "main.steps WHERE process_id = process.process_id"

/* ---- gather_addition.c ---- */

/* Without `gather` and `out`, so far it can only read. */
struct addition addition_of(const struct gather_request *request);

sqlite3_stmt *addition_read_rows(struct addition *addition, const char *statement);

/* With `has_name`, the first column is a name's id. */
void addition_copy_rows(struct addition *addition, const char *insert, const char *select,
                        bool has_name);

/* ---- gather_steps.c ---- */

/* For each process, from the step that it was in at `from`. */
void addition_add_steps(struct addition *addition, int64_t from, int64_t to);

/* A process's first steps say which are warm-up, and its last says where it died. */
void addition_add_first_and_last_steps(struct addition *addition);

/* A long event has the step in which it began. */
void addition_add_early_steps(struct addition *addition, const struct plan *plan, int64_t before);
