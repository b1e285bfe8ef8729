/* Whom a process descends from. */
#pragma once

#include "common/procfs.h"
#include "proto/wire/frame.h"

enum {
    MAX_ANCESTORS = 32
};

/* The start tells a process from a later one with its pid. A pid that cannot be seen is 0. */
struct process_identity {
    pid_t pid;
    uint64_t start_tick;
};

struct ancestry {
    struct process_identity items[MAX_ANCESTORS]; /* itself first */
    size_t count;
    struct process_identity orphan; /* the first of them that has lost its parent, if any */
};

/* Returns the pid of its parent. */
pid_t ancestry_trace(struct ancestry *ancestry, pid_t pid, const Profd__Process *claimed);

/* The kernel does not know whom an orphan descends from. It counts as a descendant of its group's
 * leader, and of any earlier process of its group that is offered here. */
void ancestry_offer(struct ancestry *ancestry, struct process_identity other);

bool ancestry_has(const struct ancestry *ancestry, struct process_identity process);
