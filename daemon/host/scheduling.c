/* The part of a process's usage that takes a look at each of its threads. */
#include "daemon/host/resource_usage.h"

#include <dirent.h>
#include <sched.h>
#include <stdio.h>

enum {
    MOST_THREADS = 1024
};

/* In whole CPUs, rounded up. No quota is written as "max", or in the first version as -1. */
static uint64_t quota_of(const char *folder, bool is_unified)
{
    AUTO_BUFFER contents = {0};
    char *rest = is_unified ? procfs_read(&contents, 64, "%s/cpu.max", folder)
                            : procfs_read(&contents, 64, "%s/cpu.cfs_quota_us", folder);
    int64_t quota = strtoll(rest, &rest, 10);
    if (quota <= 0)
        return UINT64_MAX;
    if (!is_unified)
        rest = procfs_read(&contents, 64, "%s/cpu.cfs_period_us", folder);
    int64_t period = strtoll(rest, NULL, 10);
    return period > 0 ? (uint64_t)((quota - 1) / period + 1) : UINT64_MAX;
}

static void add_wait(struct usage *usage, struct buffer *contents, pid_t pid, pid_t tid)
{
    const char *line = procfs_read(contents, 128, "/proc/%d/task/%d/schedstat", pid, tid);
    const char *second_field = strchr(line, ' ');
    usage->is_known[USAGE_CPU_WAIT] |= second_field != NULL;
    usage->values[USAGE_CPU_WAIT] += second_field ? strtoull(second_field, NULL, 10) : 0;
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
    const struct dirent *entry = NULL;
    for (size_t count = 0; count < MOST_THREADS && (entry = readdir(threads)); count++) {
        pid_t tid = (pid_t)strtol(entry->d_name, NULL, 10);
        cpu_set_t own;
        if (tid <= 0 || sched_getaffinity(tid, sizeof own, &own) < 0)
            continue;
        CPU_OR(&allowed, &allowed, &own);
        add_wait(usage, &scratch, pid, tid);
    }
    closedir(threads);
    if (CPU_COUNT(&allowed) == 0)
        return;
    uint64_t first_cpu = 0;
    while (!CPU_ISSET(first_cpu, &allowed))
        first_cpu++;
    usage_set(usage, USAGE_FIRST_CPU, first_cpu);
    uint64_t quota = procfs_least_of_cgroups(pid, "cpu", quota_of);
    usage_set(usage, USAGE_CPUS, MIN((uint64_t)CPU_COUNT(&allowed), quota));
}

void usage_add_scheduling(struct usage *usage, const struct usage *before, pid_t pid)
{
    if (!usage->is_known[USAGE_CPU])
        return;
    if (!before->is_known[USAGE_CPUS] || usage->values[USAGE_CPU] != before->values[USAGE_CPU]) {
        read_threads(usage, pid);
        return;
    }
    if (before->is_known[USAGE_CPU_WAIT])
        usage_set(usage, USAGE_CPU_WAIT, before->values[USAGE_CPU_WAIT]);
    usage_set(usage, USAGE_CPUS, before->values[USAGE_CPUS]);
    usage_set(usage, USAGE_FIRST_CPU, before->values[USAGE_FIRST_CPU]);
}
