/* The processes that failed, and which of them only followed another. */
#pragma once

#include "client/analysis/doctor/examination.h"

/* SQL for whether a row of `processes` has ended, and not in a way that is known to be good. Unlike
 * a death, that takes in a Ctrl-C. An imported process has no user, and no known end. */
#define HAS_ENDED_BADLY                                                                            \
    "(end_ts NOTNULL AND json_valid(properties) AND ifnull(CAST(json_extract(properties,"          \
    " '$.exit_status') AS INTEGER) <> 0, end_reason = 'abrupt' OR end_reason = 'unknown'"          \
    " AND uid NOTNULL))"

/* SQL for whether a row of `errors`, joined with `processes`, is an exception that left the main
 * thread. */
#define IS_UNCAUGHT "(tid IS own_pid AND args GLOB '*\"traceback\":*')"

/* Whether the process's end is in `deaths`. The view must have its SQL enabled. */
bool process_has_died(struct view *view, int64_t process_id, int64_t end_ts);

/*
 * Needs doctor_jobs. Leaves the temporary table doctor_failures, with a row for each `process_id`
 * that died in the window or raised an exception that nothing caught:
 *
 * died_ts, exit_signal, exit_status, span, step  from `deaths`; NULL if it is not there
 * error_ts    its first error that it did not outlive; NULL if it has none
 * ts          that, or else when it died
 * is_cause    0 if it followed from another process's failure, or if its job went on
 * job_key
 */
doctor_check failures_prepare;
