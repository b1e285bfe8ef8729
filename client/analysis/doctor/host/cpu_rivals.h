/* Who had the CPUs that a loop waited for. Use is in CPUs, over the time in which it was starved.
 */
#pragma once

#include "client/analysis/doctor/host/cpu_loss.h"

/* All the processes of one name. */
struct neighbour {
    char name[64];
    int64_t pid; /* of the busiest */
    int64_t processes;
    double use;
    double most_use;
    bool is_recorded;
    bool has_steps;
    bool is_loops_child;
};

struct cpu_rivals {
    /* The job's own processes, and how many of their threads did each. */
    double running;
    double waiting;
    double team; /* the most busy threads of one of them */
    int64_t busy_processes;
    int64_t busy_workers;

    struct neighbour neighbour; /* the one with most use, which is 0 if none is known */
};

struct cpu_rivals cpu_rivals_find(const struct cpu_loss *loss, const struct cpu_users *users);
