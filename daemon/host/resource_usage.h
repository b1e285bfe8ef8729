/* What the host and a process have used so far, from /proc. */
#pragma once

#include "common/procfs.h"

/* Memory, threads and the last two are levels, and the rest only ever grow. */
enum usage_quantity {
    USAGE_CPU, /* nanoseconds; for the host, on average over its CPUs */
    USAGE_MEMORY,
    USAGE_THREADS,
    USAGE_DISK_READ,
    USAGE_DISK_WRITTEN,
    USAGE_NETWORK_RECEIVED,
    USAGE_NETWORK_SENT,
    USAGE_CPU_STALL, /* nanoseconds in which some task waited, like the next two */
    USAGE_MEMORY_STALL,
    USAGE_IO_STALL,
    USAGE_CPU_WAIT, /* nanoseconds for which threads were ready, and had no CPU */
    USAGE_CPUS,     /* that any of its threads may run on, or its cgroup's quota if that is less */
    USAGE_FIRST_CPU,
    USAGE_COUNT,
};

/* Zeroed memory means that nothing is known. */
struct usage {
    int64_t time;
    uint64_t values[USAGE_COUNT];
    bool is_known[USAGE_COUNT];
};

struct usage usage_of_host(void);

/* Only a process with a network namespace of its own has network bytes of its own. Nothing is read
 * if the pid has passed to another process. */
void usage_of_process(struct usage *usage, pid_t pid, uint64_t start_tick);

/* Adds which CPUs a process may use, and how long its threads have waited for one. That takes a few
 * microseconds for each thread, which one that has not run since `before` is spared. */
void usage_add_scheduling(struct usage *usage, const struct usage *before, pid_t pid);

static inline void usage_set(struct usage *usage, enum usage_quantity quantity, uint64_t value)
{
    usage->values[quantity] = value;
    usage->is_known[quantity] = true;
}
