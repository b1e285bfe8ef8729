#include "daemon/host/cpu_census.h"

#include "common/clock.h"

#include <dirent.h>

enum {
    MOST_PROCESSES = 32768,
    LEAST_PERCENT = 1,
    SHARE_OF_TIME = 100,
};

/* Anyone may read it. Unlike a file of /proc it is exact, takes a microsecond and never blocks. */
static int64_t cpu_time_of(pid_t pid)
{
    clockid_t clock = 0;
    struct timespec time;
    if (pid <= 0 || clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) < 0)
        return -1;
    return time.tv_sec * SECOND + time.tv_nsec;
}

/* All of a new process's time was used since the last look. */
static void note_use(struct cpu_census *census, pid_t pid, int64_t cpu_time, int64_t elapsed)
{
    const int64_t *before = hash_map_get(&census->cpu_times, MAP_KEY(pid, 0));
    int64_t used = before && *before <= cpu_time ? cpu_time - *before : cpu_time;
    double percent = 100 * (double)used / (double)MAX(elapsed, 1);
    if (percent >= LEAST_PERCENT)
        (void)ARRAY_PUSH(census->busiest, census->capacity, census->count,
                         (struct busy_process){pid, percent});
}

/* False if some may be missing, which the next look would take for new. */
static bool read_cpu_times(struct cpu_census *census, struct hash_map *cpu_times, int64_t now)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return false;
    const struct dirent *entry = NULL;
    while (cpu_times->count < MOST_PROCESSES && (entry = readdir(processes))) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        int64_t cpu_time = cpu_time_of(pid);
        if (cpu_time < 0)
            continue;
        int64_t *kept = hash_map_put(cpu_times, MAP_KEY(pid, 0));
        if (!kept)
            break;
        *kept = cpu_time;
        if (census->time != 0)
            note_use(census, pid, cpu_time, now - census->time);
    }
    closedir(processes);
    return entry == NULL;
}

static int compare_busy(const void *first, const void *second)
{
    const struct busy_process *a = first;
    const struct busy_process *b = second;
    return a->percent != b->percent ? COMPARE(b->percent, a->percent) : COMPARE(a->pid, b->pid);
}

static bool describe(struct busy_process *process)
{
    struct process_status status;
    if (procfs_process_status(process->pid, &status) < 0 ||
        sched_getaffinity(process->pid, sizeof process->affinity, &process->affinity) < 0)
        return false;
    memcpy(process->name, status.name, sizeof process->name);
    process->last_cpu = status.thread_count == 1 ? status.last_cpu : -1;
    return true;
}

static void keep_busiest(struct cpu_census *census)
{
    ARRAY_SORT(census->busiest, census->count, compare_busy);
    size_t kept = 0;
    for (size_t index = 0; index < MIN(census->count, MOST_BUSY_PROCESSES); index++) {
        census->busiest[kept] = census->busiest[index];
        kept += describe(&census->busiest[kept]);
    }
    census->count = kept;
}

bool cpu_census_take(struct cpu_census *census)
{
    int64_t now = monotonic_now();
    if (now < census->next_allowed)
        return false;
    int64_t started = clock_read(CLOCK_THREAD_CPUTIME_ID);
    struct hash_map cpu_times = HASH_MAP_OF(int64_t);
    census->count = 0;
    bool is_whole = read_cpu_times(census, &cpu_times, now);
    bool has_compared = census->time != 0;
    keep_busiest(census);
    hash_map_free(&census->cpu_times);
    census->cpu_times = cpu_times;
    census->time = is_whole ? now : 0;
    census->next_allowed = now + SHARE_OF_TIME * (clock_read(CLOCK_THREAD_CPUTIME_ID) - started);
    return has_compared;
}

void cpu_census_free(struct cpu_census *census)
{
    hash_map_free(&census->cpu_times);
    free(census->busiest);
    *census = (struct cpu_census){.next_allowed = census->next_allowed};
}

double busy_process_percent_on(const struct busy_process *process, const cpu_set_t *cpus)
{
    if (process->last_cpu >= 0)
        return CPU_ISSET((size_t)process->last_cpu, cpus) ? process->percent : 0;
    cpu_set_t shared;
    CPU_AND(&shared, &process->affinity, cpus);
    return process->percent * CPU_COUNT(&shared) / MAX(CPU_COUNT(&process->affinity), 1);
}
