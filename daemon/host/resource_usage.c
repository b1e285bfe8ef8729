#include "daemon/host/resource_usage.h"

#include "common/clock.h"
#include "daemon/host/kept_files.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_FILE_SIZE MIB
#define SECTOR_BYTES 512
#define HOST_NETWORK "/proc/self/net/dev"

static void read_numbers(const char *text, uint64_t *numbers, size_t count)
{
    for (size_t index = 0; index < count; index++) {
        char *end = NULL;
        numbers[index] = strtoull(text, &end, 10);
        text = end;
    }
}

static bool number_after(const char *text, const char *label, uint64_t *number)
{
    const char *found = strstr(text, label);
    if (found)
        read_numbers(found + strlen(label), number, 1);
    return found != NULL;
}

static uint64_t nanoseconds_of_ticks(uint64_t ticks)
{
    return ticks * (uint64_t)(SECOND / sysconf(_SC_CLK_TCK));
}

static void read_host_cpu(struct usage *usage, struct buffer *scratch)
{
    enum {
        USER,
        NICE,
        SYSTEM,
        IDLE,
        WAITING,
        INTERRUPTS,
        SOFT_INTERRUPTS,
        COUNT
    };
    const char *text = kept_file_read(scratch, 256, "/proc/stat");
    if (!starts_with(text, "cpu "))
        return;
    uint64_t ticks[COUNT];
    read_numbers(text + strlen("cpu "), ticks, COUNT);
    uint64_t busy =
        ticks[USER] + ticks[NICE] + ticks[SYSTEM] + ticks[INTERRUPTS] + ticks[SOFT_INTERRUPTS];
    long cpus = sysconf(_SC_NPROCESSORS_ONLN);
    usage_set(usage, USAGE_CPU, nanoseconds_of_ticks(busy) / (uint64_t)MAX(cpus, 1));
}

static void read_host_levels(struct usage *usage, struct buffer *scratch)
{
    uint64_t total = 0;
    uint64_t available = 0;
    const char *text = kept_file_read(scratch, 512, "/proc/meminfo");
    if (number_after(text, "MemTotal:", &total) && number_after(text, "MemAvailable:", &available))
        usage_set(usage, USAGE_MEMORY, (total - MIN(available, total)) * KIB);
    if (number_after(kept_file_read(scratch, 256, "/proc/loadavg"), "/", &total))
        usage_set(usage, USAGE_THREADS, total);
}

static void read_stalls(struct usage *usage, struct buffer *scratch)
{
    static const char *const paths[] = {"/proc/pressure/cpu", "/proc/pressure/memory",
                                        "/proc/pressure/io"};
    for (unsigned index = 0; index < COUNT_OF(paths); index++) {
        uint64_t microseconds = 0;
        if (number_after(kept_file_read(scratch, 256, "%s", paths[index]), "total=", &microseconds))
            usage_set(usage, USAGE_CPU_STALL + index, microseconds * MICROSECOND);
    }
}

static void read_swapping(struct usage *usage, struct buffer *scratch)
{
    const char *text = kept_file_read(scratch, 64 * KIB, "/proc/vmstat");
    uint64_t pages = 0;
    if (number_after(text, "\npswpin ", &pages))
        usage_set(usage, USAGE_SWAPPED_IN, pages * (uint64_t)sysconf(_SC_PAGESIZE));
    if (number_after(text, "\npswpout ", &pages))
        usage_set(usage, USAGE_SWAPPED_OUT, pages * (uint64_t)sysconf(_SC_PAGESIZE));
}

/* Partitions, loop devices and RAID would count the same bytes again, and have no device. */
static void read_disks(struct usage *usage, struct buffer *scratch)
{
    char *rest = kept_file_read(scratch, MAX_FILE_SIZE, "/proc/diskstats");
    if (!rest[0])
        return;
    uint64_t read = 0;
    uint64_t written = 0;
    uint64_t requests = 0;
    uint64_t wait = 0;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        char name[64];
        int name_end = 0;
        uint64_t numbers[8];
        if (sscanf(line, "%*s %*s %63s%n", name, &name_end) != 1)
            continue;
        read_numbers(line + name_end, numbers, COUNT_OF(numbers));
        char path[128];
        snprintf(path, sizeof path, "/sys/block/%s/device", name);
        if ((numbers[2] == 0 && numbers[6] == 0) || !kept_folder_exists(path))
            continue;
        read += numbers[2] * SECTOR_BYTES;
        written += numbers[6] * SECTOR_BYTES;
        requests += numbers[0] + numbers[4];
        wait += numbers[3] + numbers[7];
    }
    usage_set(usage, USAGE_DISK_REQUESTS, requests);
    usage_set(usage, USAGE_DISK_WAIT, wait);
    usage_set(usage, USAGE_DISK_READ, read);
    usage_set(usage, USAGE_DISK_WRITTEN, written);
}

static void read_network(struct usage *usage, char *rest)
{
    if (!rest[0])
        return;
    uint64_t received = 0;
    uint64_t sent = 0;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        const char *colon = strrchr(line, ':');
        if (!colon || starts_with(line + strspn(line, " "), "lo:"))
            continue;
        uint64_t numbers[9];
        read_numbers(colon + 1, numbers, COUNT_OF(numbers));
        received += numbers[0];
        sent += numbers[8];
    }
    usage_set(usage, USAGE_NETWORK_RECEIVED, received);
    usage_set(usage, USAGE_NETWORK_SENT, sent);
}

struct usage usage_of_host(void)
{
    AUTO_BUFFER scratch = {0};
    struct usage usage = {.time = monotonic_now()};
    read_host_cpu(&usage, &scratch);
    read_host_levels(&usage, &scratch);
    read_stalls(&usage, &scratch);
    read_swapping(&usage, &scratch);
    read_disks(&usage, &scratch);
    read_network(&usage, kept_file_read(&scratch, MAX_FILE_SIZE, HOST_NETWORK));
    return usage;
}

/* Each network namespace has its own inode for this file, which anyone may look up. */
static bool has_own_network(const char *path)
{
    static ino_t hosts;
    struct stat status;
    if (hosts == 0 && stat(HOST_NETWORK, &status) == 0)
        hosts = status.st_ino;
    return hosts != 0 && stat(path, &status) == 0 && status.st_ino != hosts;
}

void usage_of_process(struct usage *usage, pid_t pid, uint64_t start_tick)
{
    usage->time = monotonic_now();
    struct process_status status;
    if (pid <= 0 || kept_process_status(pid, &status) < 0 || status.start_tick != start_tick)
        return;
    usage_set(usage, USAGE_CPU, nanoseconds_of_ticks(status.cpu_ticks));
    usage_set(usage, USAGE_MEMORY, (uint64_t)(status.resident_pages * sysconf(_SC_PAGESIZE)));
    usage_set(usage, USAGE_THREADS, (uint64_t)status.thread_count);
    usage_set(usage, USAGE_MAJOR_FAULTS, status.major_faults);
    usage->is_asleep = status.state != 'R' && status.state != 'D';
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/net/dev", pid);
    AUTO_BUFFER scratch = {0};
    /* It is not kept open, which would keep the namespace alive. */
    if (has_own_network(path))
        read_network(usage, procfs_read(&scratch, MAX_FILE_SIZE, "%s", path));
}
