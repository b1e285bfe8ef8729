/* The spans that each thread is inside at a moment. */
#pragma once

#include "client/analysis/session/session.h"
#include "common/clock.h"

/* A process that is not frozen reports at least this often. */
#define USUAL_SILENCE (2 * SECOND)

/* Its parameters are a request's `moment` and `has_ended_ones`. */
#define FROM_PROCESSES_OF_MOMENT                                                                   \
    " FROM main.processes WHERE start_ts <= ?1 AND (?2 OR end_ts IS NULL OR end_ts >= ?1)"         \
    " ORDER BY job, rank, pid, process_id"

/* Of a row of `processes`. */
#define HAS_SAMPLE_RATE_0                                                                          \
    "ifnull(iif(json_valid(environment),"                                                          \
    " CAST(json_extract(environment, '$.PROFD_SAMPLE_RATE') AS REAL) = 0, 0), 0)"

/* NO_LABEL stands for no number. */
struct stack_span {
    int64_t thread_id;
    int64_t pid;
    int64_t rank;
    int64_t tid;
    int64_t step;
    int64_t dur; /* so far */
    struct text host;
    struct text process;
    struct text thread;
    struct text args; /* a JSON object */
    const struct name *name;
    const struct event *event;
};

struct stacks_request {
    int64_t moment;
    bool has_ended_ones; /* a process that had ended by then is shown as it was at its end */
    int64_t asked_ts;    /* when the processes were asked for dumps of this moment, or 0 */
    /* Gets them thread by thread, outermost first. Each is good until it returns. */
    void (*take)(void *context, const struct stack_span *span);
    void *context;
};

/* It keeps to the selection's processes, and not to its window. One that has fallen silent is shown
 * as it was last heard from. */
int stacks_find(struct session *session, const struct selection *selection,
                const struct stacks_request *request, struct notices *notices);

/* For the present of a live session. True if processes were chosen and all have ended, so that
 * their ends are what to show. Otherwise it notes those that have died lately. */
bool stacks_turn_to_ended(struct session *session, const struct selection *selection,
                          struct notices *notices);

/* Whether it is recording each of these pids, which are a JSON array. */
bool stacks_follow_all(struct session *session, const char *pids);
