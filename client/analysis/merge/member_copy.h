/* One member on its way into the index. */
#pragma once

#include "client/analysis/merge/merge_parts.h"
#include "schema/session/scan.h"

struct member_copy {
    struct merge *merge;
    const struct source *source;
    struct member *member;
    int64_t host_id;
    struct reader *reader;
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

/* ---- member_copy.c ---- */

struct member_copy member_copy_of(struct merge *merge, size_t index, struct reader *reader);

sqlite3_stmt *member_select(struct member_copy *copy, const char *statement);

/* A first column `name_id` is given the index's numbers. */
void member_copy_rows(struct member_copy *copy, const char *insert, const char *select);

/* ---- index_steps.c ---- */

/* For each process, from the step that it was in at `from`. */
void index_add_steps(struct member_copy *copy, int64_t from, int64_t to);

/* A process's first steps say which are warm-up, and its last says where it died. */
void index_add_first_and_last_steps(struct member_copy *copy);

/* A long event has the step in which it began. */
void index_add_early_steps(struct member_copy *copy, const struct plan *plan, int64_t before);
