/* The part of a process's usage that takes a look at each of its threads. */
#include "daemon/host/cgroup_limits.h"

#include "daemon/host/kept_files.h"

#include <dirent.h>
#include <stdio.h>

enum {
    MOST_THREADS = 1024,

    /* A program that pins itself leaves its earlier threads, such as libprofd's, free. So the CPUs
     * of one that has run for less than one part in so many of the main thread's time do not count.
     */
    IDLE_PART = 20,
};

/* Gives the time for which the thread has run. */
static uint64_t add_wait(struct usage *usage, struct buffer *contents, pid_t pid, pid_t tid)
{
    const char *line = kept_file_read(contents, 128, "/proc/%d/task/%d/schedstat", pid, tid);
    const char *second_field = strchr(line, ' ');
    if (!second_field)
        return 0;
    uint64_t wait = strtoull(second_field, NULL, 10);
    usage_set(usage, USAGE_CPU_WAIT, usage->values[USAGE_CPU_WAIT] + wait);
    if (tid == pid)
        usage_set(usage, USAGE_MAIN_THREAD_WAIT, wait);
    return strtoull(line, NULL, 10);
}

static void read_threads(struct usage *usage, pid_t pid)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *threads = opendir(path);
    if (!threads)
        return;
    AUTO_BUFFER scratch = {0};
    cpu_set_t allowed = {0};
    uint64_t of_main = 0;
    const struct dirent *entry = NULL;
    for (size_t count = 0; count < MOST_THREADS && (entry = readdir(threads)); count++) {
        pid_t tid = (pid_t)strtol(entry->d_name, NULL, 10);
        cpu_set_t own;
        if (tid <= 0 || sched_getaffinity(tid, sizeof own, &own) < 0)
            continue;
        uint64_t run_time = add_wait(usage, &scratch, pid, tid);
        of_main = tid == pid ? run_time : of_main;
        if (run_time >= of_main / IDLE_PART)
            CPU_OR(&allowed, &allowed, &own);
    }
    closedir(threads);
    if (CPU_COUNT(&allowed) == 0)
        return;
    uint64_t first_cpu = 0;
    while (!CPU_ISSET(first_cpu, &allowed))
        first_cpu++;
    usage_set(usage, USAGE_FIRST_CPU, first_cpu);
    usage->allowed_cpus = allowed;
    uint64_t quota = (usage->values[USAGE_CPU_QUOTA] + 99) / 100;
    usage_set(usage, USAGE_CPUS, MIN((uint64_t)CPU_COUNT(&allowed), quota ? quota : UINT64_MAX));
}

static void read_swap(struct usage *usage, pid_t pid)
{
    AUTO_BUFFER status = {0};
    const char *line =
        strstr(kept_file_read(&status, 64 * KIB, "/proc/%d/status", pid), "\nVmSwap:");
    if (line)
        usage_set(usage, USAGE_SWAP, strtoull(line + strlen("\nVmSwap:"), NULL, 10) * KIB);
}

static void carry_over(struct usage *usage, const struct usage *before)
{
    static const enum usage_quantity carried[] = {
        USAGE_CPU_WAIT,         USAGE_CPUS,        USAGE_FIRST_CPU,
        USAGE_MAIN_THREAD_WAIT, USAGE_THROTTLED,   USAGE_CPU_QUOTA,
        USAGE_READ_LIMIT,       USAGE_WRITE_LIMIT, USAGE_SWAP};
    for (size_t index = 0; index < COUNT_OF(carried); index++) {
        if (before->is_known[carried[index]])
            usage_set(usage, carried[index], before->values[carried[index]]);
    }
    /* Its cgroup may be throttled while it sleeps, which must not count when it wakes. */
    usage->cpu_cgroup = 0;
    usage->allowed_cpus = before->allowed_cpus;
}

void usage_add_scheduling(struct usage *usage, const struct usage *before, pid_t pid)
{
    if (!usage->is_known[USAGE_CPU])
        return;
    if (usage->is_asleep && before->is_known[USAGE_CPUS] &&
        usage->values[USAGE_CPU] == before->values[USAGE_CPU]) {
        carry_over(usage, before);
        return;
    }
    CLEANUP(cgroup_folders_free) struct cgroup_folders folders = {0};
    cgroup_find(&folders, pid, "cpu");
    usage_add_cpu_limits(usage, &folders);
    cgroup_find(&folders, pid, "blkio");
    usage_add_disk_limits(usage, &folders);
    read_threads(usage, pid);
    read_swap(usage, pid);
}
