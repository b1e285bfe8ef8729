/* The cgroups whose limits bind a process, in either version. */
#pragma once

#include "common/procfs.h"

/* Zeroed memory is none. */
struct cgroup_folders {
    struct buffer paths; /* for FOR_EACH_STRING: its own first, and then those around it */
    bool is_unified;
};

/* Replaces the folders with those that the daemon can see. `controller` is as the first version
 * names it, such as "cpu" or "memory". */
void cgroup_find(struct cgroup_folders *folders, pid_t pid, const char *controller);

void cgroup_folders_free(struct cgroup_folders *folders);

/* The number after `key` in a file of lines such as "nr_throttled 3". Without a key, the file's
 * first number. False if there is none, as for a limit of "max" or -1. */
bool cgroup_read_number(const char *folder, const char *file, const char *key, uint64_t *number);
