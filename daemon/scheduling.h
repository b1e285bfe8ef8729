/* Which CPUs a process may use, and how long its threads have waited for one. */
#pragma once

#include "common/procfs.h"

struct scheduling {
    uint64_t waited; /* nanoseconds, summed over the threads that it has now */
    bool knows_waits;
    uint64_t cpus; /* that any of its threads may run on, or its cgroup's quota if that is less */
    uint64_t first_cpu;
};

/* False if it cannot be read. It costs a few microseconds for each thread. */
bool scheduling_of_process(pid_t pid, struct scheduling *scheduling);
