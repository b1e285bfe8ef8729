/* The room in the file systems that a process has mounted. Only local ones are asked, as a server
 * that does not answer would stop the daemon. */
#pragma once

#include "common/procfs.h"

struct free_space {
    uint64_t size;
    uint64_t free; /* 0 also if no file can be made */
};

/* Zeroed memory has seen nothing. */
struct mount_view {
    bool is_daemons;        /* the process has the daemon's disks, which outlast it */
    char shared_memory[48]; /* where the daemon finds its /dev/shm; empty if nowhere */
};

struct mount_view mount_view_of(pid_t pid);

bool free_space_read(const char *path, struct free_space *space);

typedef void full_mount_visitor(void *context, const char *mount_point, uint64_t free);

/* Those that are all but full, but for /dev/shm. With a `pid` of 0, the daemon's own. */
void free_space_visit_full(pid_t pid, full_mount_visitor *visit, void *context);
