#include "client/lib/resource_limits.h"

#include "client/lib/settings.h"
#include "common/procfs.h"
#include "proto/shm/batch_builder.h"

#include <dirent.h>
#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define UNLIMITED (SIZE_MAX / 2)

/* The frame, the builder with its strings, and the table that finds names. */
#define SENDER_MEMORY (MAX_FRAME_SIZE + sizeof(struct batch_builder) + 3 * MIB)
#define NAME_TABLE_MEMORY MIB

#define ROOM_FOR_AN_ARENA (1024 * MIB)

enum {
    SHARE = 3, /* the library takes at most one part in this many of the room that is left */
    DESCRIPTORS_TO_KEEP_TWO = 12,
    DESCRIPTORS_TO_KEEP_FOUR = 32,
    DESCRIPTORS_TO_KEEP_SIXTEEN = 256,
    TASKS_WORTH_COUNTING = 1024,
    TASKS_LEFT_TO_THE_JOB = 8,
};

struct resource_limits limits;

struct room {
    size_t bytes;
    const char *limit;
};

static size_t limit_of(__rlimit_resource_t resource)
{
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};
    getrlimit(resource, &limit);
    return MIN(limit.rlim_cur, UNLIMITED);
}

/* `label` is that of the line in /proc/self/status that has what the limit counts. */
static size_t room_under(__rlimit_resource_t resource, const char *label)
{
    size_t limit = limit_of(resource);
    if (limit == UNLIMITED)
        return UNLIMITED;
    AUTO_BUFFER status = {0};
    buffer_read_file(&status, "/proc/self/status", 16 * KIB);
    const char *line = strstr(buffer_string(&status), label);
    size_t used = line ? strtoull(line + strlen(label), NULL, 10) * KIB : limit / 2;
    return limit - MIN(used, limit);
}

/* After mlockall(MCL_FUTURE), a new page is resident before it is touched. */
static bool is_new_memory_locked(void)
{
    void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return errno == EAGAIN;
    unsigned char residence = 0;
    mincore(page, 1, &residence);
    munmap(page, 1);
    return residence & 1;
}

static struct room least_room(void)
{
    bool is_lock_limited = geteuid() != 0 && is_new_memory_locked();
    struct room rooms[] = {
        {room_under(RLIMIT_AS, "\nVmSize:"), "ulimit -v"},
        {room_under(RLIMIT_DATA, "\nVmData:"), "ulimit -d"},
        {is_lock_limited ? room_under(RLIMIT_MEMLOCK, "\nVmLck:") : UNLIMITED, "ulimit -l"}};
    struct room least = rooms[0];
    for (size_t index = 1; index < COUNT_OF(rooms); index++)
        least = rooms[index].bytes < least.bytes ? rooms[index] : least;
    return least;
}

static size_t part_of(size_t share, size_t parts, size_t least, size_t most)
{
    return CLAMP(share / parts / REGION_ALIGNMENT * REGION_ALIGNMENT, least, most);
}

static size_t names_within(size_t share)
{
    return part_of(share, 64, REGION_ALIGNMENT, REGION_NAMES_SIZE);
}

size_t resource_limit_for_names(void)
{
    return names_within(least_room().bytes / SHARE);
}

static size_t count_users_tasks(void)
{
    size_t count = 0;
    DIR *all = opendir("/proc");
    for (const struct dirent *entry; all && (entry = readdir(all));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct stat owner;
        struct process_status status;
        if (pid > 0 && fstatat(dirfd(all), entry->d_name, &owner, 0) == 0 &&
            owner.st_uid == getuid() && procfs_process_status(pid, &status) == 0)
            count += (size_t)status.thread_count;
    }
    if (all)
        closedir(all);
    return count;
}

/* From the least. */
enum thread_room {
    THREAD_ROOM_NONE,
    THREAD_ROOM_SOME,
    THREAD_ROOM_PLENTY,
};

static enum thread_room thread_room(size_t tasks, size_t limit)
{
    if (tasks + TASKS_LEFT_TO_THE_JOB >= limit)
        return THREAD_ROOM_NONE;
    return tasks < limit / SHARE ? THREAD_ROOM_PLENTY : THREAD_ROOM_SOME;
}

static enum thread_room thread_room_of_user(void)
{
    size_t limit = limit_of(RLIMIT_NPROC);
    return getuid() == 0 || limit > TASKS_WORTH_COUNTING ? THREAD_ROOM_PLENTY
                                                         : thread_room(count_users_tasks(), limit);
}

/* No limit is written as "max". */
static uint64_t thread_room_of_cgroup(const char *folder, bool is_unified)
{
    (void)is_unified;
    AUTO_BUFFER contents = {0};
    size_t limit = strtoull(procfs_read(&contents, 64, "%s/pids.max", folder), NULL, 10);
    if (limit == 0)
        return THREAD_ROOM_PLENTY;
    size_t tasks = strtoull(procfs_read(&contents, 64, "%s/pids.current", folder), NULL, 10);
    return thread_room(tasks, limit);
}

void resource_limits_read(void)
{
    struct room room = least_room();
    size_t share = room.bytes / SHARE;
    size_t descriptors = limit_of(RLIMIT_NOFILE);
    enum thread_room of_user = thread_room_of_user();
    uint64_t of_cgroups = procfs_least_of_cgroups(0, "pids", thread_room_of_cgroup);
    limits = (struct resource_limits){
        .has_threads_to_spare = MIN(of_user, of_cgroups) >= THREAD_ROOM_PLENTY,
        .names = names_within(share),
        .queue = part_of(share, 16, REGION_MIN_QUEUE_SIZE, settings.queue_size),
        .slot = part_of(share, 64, REGION_MIN_SLOT_SIZE, settings.slot_size),
        .stack = part_of(share, 64, MIB, 8 * MIB),
        .may_keep_descriptors = descriptors >= DESCRIPTORS_TO_KEEP_TWO,
        .may_have_wakeup = descriptors >= DESCRIPTORS_TO_KEEP_FOUR,
        .may_keep_thread_files = descriptors >= DESCRIPTORS_TO_KEEP_SIXTEEN,
        .must_share_heap = room_under(RLIMIT_AS, "\nVmSize:") < ROOM_FOR_AN_ARENA};
    size_t taken = NAME_TABLE_MEMORY + 2 * limits.names;
    size_t for_sender = SENDER_MEMORY + limits.queue + limits.stack;
    if (taken + for_sender + limits.slot > share)
        limits.obstacle = room.limit;
    else if (!limits.may_keep_descriptors)
        limits.obstacle = "ulimit -n";
    else if (of_user == THREAD_ROOM_NONE)
        limits.obstacle = "ulimit -u";
    else if (of_cgroups == THREAD_ROOM_NONE)
        limits.obstacle = "the cgroup's pids.max";
    taken += limits.obstacle ? 0 : for_sender;
    limits.slot_count = MIN((share - MIN(taken, share)) / limits.slot, REGION_MAX_SLOTS);
}
