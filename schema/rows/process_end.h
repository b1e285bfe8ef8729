/* How a process ended, and whether that is a death. The triggers and the view `deaths` ask here. */
#pragma once

#include "common/clock.h"
#include "schema/sqlite/sql.h"

struct process_end {
    bool is_known;   /* whether the next two are */
    int exit_signal; /* 0 if it exited */
    int exit_status;
    bool has_called_exit; /* which may be known when the status is not */
    bool was_unwatched;   /* no daemon had it when it ended, so the rest is from some time before */
    int64_t lifetime;
    bool is_in_span;
    bool is_in_step;
    bool has_made_span;
    bool has_made_step;
    bool is_worker; /* its parent is recorded too, and has the same rank or none has one */
    bool has_parent_succeeded; /* that parent has exited with status 0 */
};

bool process_end_is_failure(const struct process_end *end);

/* The same in SQL: profd_is_death(end_reason, exit_signal, exit_status, lifetime, has_made_step,
 * is_in_step, has_made_span, is_worker, has_parent_succeeded, is_in_span). Those after the
 * lifetime may be left off the end, and the result is then NULL if they would matter. */
void process_end_register_function(struct sql *sql);
