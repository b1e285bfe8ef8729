/* Which of the host's processes use its CPUs, recorded or not. */
#pragma once

#include "common/hash_map.h"
#include "common/procfs.h"

#include <sched.h>

enum {
    MOST_BUSY_PROCESSES = 256
};

struct busy_process {
    pid_t pid;
    double percent; /* of one CPU */
    char name[TASK_NAME_SIZE];
    int last_cpu; /* -1 if it has many threads, which may be anywhere in its affinity */
    cpu_set_t affinity;
};

/* Zeroed memory has seen nothing. */
struct cpu_census {
    struct hash_map cpu_times; /* by pid */
    int64_t time;
    int64_t next_allowed;
    struct busy_process *busiest; /* between the last two looks, and the busiest first */
    size_t count;
    size_t capacity;
};

/* False at the first look, which has nothing to compare with, and while looking again would take
 * over a hundredth of a CPU. */
bool cpu_census_take(struct cpu_census *census);

/* It stays usable. */
void cpu_census_free(struct cpu_census *census);

/* The part of its `percent` that it is likely to have used on those CPUs. */
double busy_process_percent_on(const struct busy_process *process, const cpu_set_t *cpus);
