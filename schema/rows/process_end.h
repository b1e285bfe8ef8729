/* How a process ended, and whether that is a failure. The triggers and the doctor both ask here. */
#pragma once

#include "common/clock.h"

#include <signal.h>

/* A process that lives for less, and makes no step or span, is taken for a helper: a compiler, or a
 * probe whose status is only an answer. */
#define HELPER_LIFETIME (10 * SECOND)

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

static inline bool signal_is_crash(int number)
{
    return number == SIGSEGV || number == SIGABRT || number == SIGBUS || number == SIGILL ||
           number == SIGFPE || number == SIGTRAP || number == SIGSYS;
}

static inline bool process_end_is_failure(const struct process_end *end)
{
    bool is_helper = !end->is_in_span && !end->has_made_span && !end->has_made_step &&
                     end->lifetime < HELPER_LIFETIME;
    if (!end->is_known && end->was_unwatched)
        return end->has_made_step || (!end->is_worker && !is_helper);
    /* A process tells its own exits, so this is nearly always a signal, on a kernel that hides it.
     */
    if (!end->is_known)
        return !end->has_called_exit && (end->is_in_span || (end->is_in_step && !end->is_worker));
    switch (end->exit_signal) {
    case 0:
        return end->exit_status != 0 && !is_helper;
    case SIGINT:
    case SIGPIPE:
        return false;
    case SIGTERM:
    case SIGHUP:
        /* This is how a parent dismisses its workers, whatever they are doing. */
        if (end->is_worker && (!end->has_made_step || end->has_parent_succeeded))
            return false;
        return end->is_in_span || end->is_in_step;
    default:
        /* Idle workers are often killed. */
        return signal_is_crash(end->exit_signal) || end->is_in_span || end->has_made_step ||
               (!end->is_worker && !is_helper);
    }
}
