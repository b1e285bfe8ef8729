/* How long a process may run. */
#pragma once

#include "daemon/host/process_tree.h"

/* Zeroed memory is none. */
struct deadline {
    int64_t limit;
    int64_t end; /* on CLOCK_BOOTTIME */
};

/* The earliest of those that its ancestors named `timeout` have set. */
struct deadline deadline_of(const struct ancestry *ancestry);

/* RLIMIT_CPU; 0 if it has none. */
int64_t cpu_time_limit_of(pid_t pid);
