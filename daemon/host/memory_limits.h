/* How much memory a process may have, and how often the kernel has killed for the lack of it. */
#pragma once

#include "common/procfs.h"

struct memory_room {
    uint64_t limit; /* 0 if it is not known */
    uint64_t left;  /* counting the cache of files, which gives way */
};

struct host_memory {
    struct memory_room room;
    bool has_kills;
    uint64_t kills; /* since the boot */
};

struct host_memory host_memory_read(void);

/* Zeroed memory has seen nothing yet. */
struct kill_watch {
    /* The cgroup that counts the process's kills. It is kept for when the process is gone. */
    struct buffer folder;
    bool is_unified;
    bool is_known;
    uint64_t of_cgroup; /* these two are as last read */
    uint64_t of_host;
    uint64_t kills; /* since the first look: the cgroup's while it can be read, else the host's */
};

/* The tightest of the host and the cgroups that the process is in now, to which the watch moves. */
struct memory_room memory_room_of(pid_t pid, const struct host_memory *host,
                                  struct kill_watch *watch);

/* The part of its resident memory that is files, which the kernel can take back. */
uint64_t mapped_files_of(pid_t pid);

void kill_watch_update(struct kill_watch *watch, const struct host_memory *host);
