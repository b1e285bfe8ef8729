/* Whether a process that is not the daemon's child has ended, and how. A pidfd may be -1. */
#pragma once

#include "daemon/host/process_tree.h"

enum {
    WAIT_STATUS_UNKNOWN = -1
};

int process_open_pidfd(pid_t pid);
bool process_has_exited(struct process_identity process, int pidfd);

/* Not quite the opposite: a dying process gives up its memory a moment before it counts as dead. */
bool process_is_running(struct process_identity process, int pidfd);

/* For one that has exited. */
bool process_is_zombie(int pidfd);

/* These give a status as from wait(2), or WAIT_STATUS_UNKNOWN. The first works until the parent
 * reaps it, if the daemon may trace it; the second after that, from Linux 6.15 on. */
int wait_status_from_proc(struct process_identity process);
int wait_status_from_pidfd(int pidfd);
