#include "daemon/host/memory_limits.h"

#include "daemon/host/cgroup.h"
#include "daemon/host/kept_files.h"

static uint64_t size_after(const char *text, const char *label)
{
    const char *found = strstr(text, label);
    return found ? strtoull(found + strlen(label), NULL, 10) * KIB : 0;
}

struct host_memory host_memory_read(void)
{
    AUTO_BUFFER contents = {0};
    const char *meminfo = kept_file_read(&contents, 512, "/proc/meminfo");
    struct host_memory host = {
        .room = {size_after(meminfo, "MemTotal:"), size_after(meminfo, "MemAvailable:")}};
    host.has_kills = cgroup_read_number("/proc", "vmstat", "oom_kill", &host.kills);
    return host;
}

uint64_t mapped_files_of(pid_t pid)
{
    AUTO_BUFFER contents = {0};
    return size_after(kept_file_read(&contents, 16 * KIB, "/proc/%d/status", pid), "\nRssFile:");
}

/* ---- Kills ---- */

static bool read_kills(const char *folder, bool is_unified, uint64_t *kills)
{
    const char *file = is_unified ? "memory.events" : "memory.oom_control";
    return folder[0] && cgroup_read_number(folder, file, "oom_kill", kills);
}

/* In the second version, a cgroup without the controller is counted by one around it. */
static void move_watch(struct kill_watch *watch, const struct cgroup_folders *folders)
{
    FOR_EACH_STRING (folder, &folders->paths) {
        if (strcmp(folder, buffer_string(&watch->folder)) == 0)
            return;
        if (!read_kills(folder, folders->is_unified, &watch->of_cgroup))
            continue;
        buffer_clear(&watch->folder);
        buffer_append_string(&watch->folder, folder);
        watch->is_unified = folders->is_unified;
        return;
    }
}

/* A cgroup may be removed as soon as its last process has died. */
void kill_watch_update(struct kill_watch *watch, const struct host_memory *host)
{
    uint64_t of_cgroup = watch->of_cgroup;
    bool has_cgroup = read_kills(buffer_string(&watch->folder), watch->is_unified, &of_cgroup);
    if (has_cgroup && of_cgroup > watch->of_cgroup)
        watch->kills += of_cgroup - watch->of_cgroup;
    else if (!has_cgroup && watch->is_known && host->kills > watch->of_host)
        watch->kills += host->kills - watch->of_host;
    watch->is_known |= has_cgroup || host->has_kills;
    watch->of_cgroup = of_cgroup;
    watch->of_host = MAX(watch->of_host, host->kills);
}

/* ---- Room ---- */

static uint64_t number_in(const char *folder, const char *file, const char *key)
{
    uint64_t number = 0;
    cgroup_read_number(folder, file, key, &number);
    return number;
}

static uint64_t used_by(const char *folder, bool is_unified)
{
    uint64_t used =
        number_in(folder, is_unified ? "memory.current" : "memory.usage_in_bytes", NULL);
    uint64_t cached =
        number_in(folder, "memory.stat", is_unified ? "active_file" : "total_active_file") +
        number_in(folder, "memory.stat", is_unified ? "inactive_file" : "total_inactive_file");
    return used - MIN(cached, used);
}

struct memory_room memory_room_of(pid_t pid, const struct host_memory *host,
                                  struct kill_watch *watch)
{
    CLEANUP(cgroup_folders_free) struct cgroup_folders folders = {0};
    cgroup_find(&folders, pid, "memory");
    move_watch(watch, &folders);
    struct memory_room room = host->room;
    FOR_EACH_STRING (folder, &folders.paths) {
        uint64_t limit =
            number_in(folder, folders.is_unified ? "memory.max" : "memory.limit_in_bytes", NULL);
        if (limit == 0 || limit >= host->room.limit)
            continue;
        room.limit = MIN(room.limit, limit);
        uint64_t used = used_by(folder, folders.is_unified);
        room.left = MIN(room.left, limit - MIN(used, limit));
    }
    return room;
}
