/* What the host and a process have used so far, from /proc. */
#pragma once

#include "common/procfs.h"

#include <sched.h>

/* Memory, threads, swap, CPUs and limits are levels, and the rest only ever grow. */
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
    USAGE_MAIN_THREAD_WAIT, /* its part of USAGE_CPU_WAIT */
    USAGE_THROTTLED,        /* nanoseconds for which a quota held its cgroup back, on each CPU */
    USAGE_CPU_QUOTA,        /* in hundredths of a CPU. This and the next two are 0 for no limit */
    USAGE_READ_LIMIT,       /* bytes a second */
    USAGE_WRITE_LIMIT,
    USAGE_MAJOR_FAULTS,
    USAGE_SWAP,
    USAGE_SWAPPED_IN,
    USAGE_SWAPPED_OUT,
    USAGE_DISK_REQUESTS,
    USAGE_DISK_WAIT, /* milliseconds that those took */
    USAGE_COUNT,
};

/* Zeroed memory means that nothing is known. */
struct usage {
    int64_t time;
    uint64_t values[USAGE_COUNT];
    bool is_known[USAGE_COUNT];
    bool is_asleep;      /* its main thread wants neither a CPU nor a disk */
    uint32_t cpu_cgroup; /* a hash. Totals of different cgroups cannot be compared */
    cpu_set_t allowed_cpus;
};

struct usage usage_of_host(void);

/* Only a process with a network namespace of its own has network bytes of its own. Nothing is read
 * if the pid has passed to another process. */
void usage_of_process(struct usage *usage, pid_t pid, uint64_t start_tick);

/* Adds what holds a process back: which CPUs it may use, how long its threads have waited for one,
 * its cgroups' limits and its swap. That takes a few microseconds for each thread and each cgroup,
 * which one that has slept since `before` is spared. */
void usage_add_scheduling(struct usage *usage, const struct usage *before, pid_t pid);

static inline void usage_set(struct usage *usage, enum usage_quantity quantity, uint64_t value)
{
    usage->values[quantity] = value;
    usage->is_known[quantity] = true;
}
