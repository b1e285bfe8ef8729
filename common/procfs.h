/* What /proc says about processes and the host. */
#pragma once

#include "common/buffer.h"

#include <sys/types.h>

enum {
    TASK_NAME_SIZE = 16,
    BOOT_ID_SIZE = 40,
};

struct process_status {
    char name[TASK_NAME_SIZE];
    char state;
    pid_t parent;
    bool is_exiting;
    uint64_t start_tick; /* with the pid, unique until the next boot */
    uint64_t cpu_ticks;
    uint64_t major_faults;
    int64_t thread_count;
    int64_t resident_pages;
    int last_cpu;    /* of its main thread */
    int wait_status; /* of one that is ending; 0 for anyone who may not trace it */
};

/* Replaces `contents` with the start of a file of /proc or /sys. Empty if it cannot be read. */
char *procfs_read(struct buffer *contents, size_t limit, const char *path_format, ...)
    PRINTF_LIKE(3);

/* A `pid` of 0 means the calling process. */
int procfs_process_status(pid_t pid, struct process_status *status);
int procfs_parse_status(const char *line, struct process_status *status);

/* True for a zombie too. It works where /proc hides the process. */
bool procfs_has_ended(pid_t pid);

/* The id that a process or thread has in its own pid namespace; 0 if it cannot be read. `folder` is
 * /proc or a process's folder of threads, and `number` an entry of it. */
pid_t procfs_innermost_id(const char *folder, pid_t number);

/* One line of a process's `maps`. */
struct procfs_mapping {
    uintptr_t start;
    uintptr_t end;
    uint64_t offset;
    uint64_t inode;
    const char *path; /* in the line, and without the mark of a deleted file */
    bool is_code;
};

struct procfs_mapping procfs_parse_mapping(char *line);

/* For a thread of the calling process. */
int procfs_thread_name(pid_t tid, char name[TASK_NAME_SIZE]);

/* Gets a cgroup's folder, which need not exist, and whether it is of the second version. */
typedef void cgroup_visitor(void *context, const char *folder, bool is_unified);

/* A process's cgroup and then those around it, outwards. It uses up `lines`, from /proc/PID/cgroup.
 */
void procfs_visit_cgroups(char *lines, const char *controller, cgroup_visitor *visit,
                          void *context);

/* UINT64_MAX is no limit. */
typedef uint64_t cgroup_measure(const char *folder, bool is_unified);

/* The least of a process's cgroup and of those around it, whose limits also bind it. */
uint64_t procfs_least_of_cgroups(pid_t pid, const char *controller, cgroup_measure *measure);

/* How far the caller's time namespace sets CLOCK_MONOTONIC ahead of the host's. */
int64_t procfs_monotonic_offset(void);

/* The empty string if it cannot be read. */
void procfs_boot_id(char boot_id[BOOT_ID_SIZE]);

/* Appends the path of the running program. */
int procfs_executable(struct buffer *path);
