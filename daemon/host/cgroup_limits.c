#include "daemon/host/cgroup_limits.h"

#include "common/clock.h"
#include "common/string_table.h"
#include "daemon/host/kept_files.h"

/* 0 is no limit. */
static void tighten(struct usage *usage, enum usage_quantity limit, uint64_t value)
{
    uint64_t known = usage->values[limit];
    usage_set(usage, limit, value != 0 && (known == 0 || value < known) ? value : known);
}

/* In hundredths of a CPU. No quota is written as "max", or in the first version as -1. */
static uint64_t quota_of(const char *folder, bool is_unified)
{
    AUTO_BUFFER contents = {0};
    char *rest = is_unified ? kept_file_read(&contents, 64, "%s/cpu.max", folder)
                            : kept_file_read(&contents, 64, "%s/cpu.cfs_quota_us", folder);
    int64_t quota = strtoll(rest, &rest, 10);
    if (quota <= 0)
        return 0;
    if (!is_unified)
        rest = kept_file_read(&contents, 64, "%s/cpu.cfs_period_us", folder);
    int64_t period = strtoll(rest, NULL, 10);
    return period > 0 ? (uint64_t)((100 * quota - 1) / period + 1) : 0;
}

static uint64_t throttled_time(const char *folder, const char *file, bool is_unified)
{
    uint64_t time = 0;
    cgroup_read_number(folder, file, is_unified ? "throttled_usec" : "throttled_time", &time);
    return is_unified ? time * MICROSECOND : time;
}

void usage_add_cpu_limits(struct usage *usage, const struct cgroup_folders *folders)
{
    if (folders->paths.size == 0)
        return;
    uint64_t throttled = 0;
    FOR_EACH_STRING (folder, &folders->paths) {
        uint64_t quota = quota_of(folder, folders->is_unified);
        tighten(usage, USAGE_CPU_QUOTA, quota);
        throttled += quota ? throttled_time(folder, "cpu.stat", folders->is_unified) : 0;
    }
    /* From Linux 6.6 on, this shows the work of a quota outside the daemon's container too. */
    bool has_quota = usage->values[USAGE_CPU_QUOTA] != 0;
    if (!has_quota)
        throttled = throttled_time(folders->paths.data, "cpu.stat.local", folders->is_unified);
    usage_set(usage, USAGE_THROTTLED, throttled);
    usage->cpu_cgroup = text_hash(buffer_text(&folders->paths)) + has_quota;
}

/* The file has a line for each device, in which the limit follows `label`. */
static void read_disk_limit(struct usage *usage, enum usage_quantity limit, const char *lines,
                            const char *label)
{
    tighten(usage, limit, 0);
    for (const char *next = lines; (next = strstr(next, label)); next++)
        tighten(usage, limit, strtoull(next + strlen(label), NULL, 10));
}

void usage_add_disk_limits(struct usage *usage, const struct cgroup_folders *folders)
{
    AUTO_BUFFER file = {0};
    FOR_EACH_STRING (folder, &folders->paths) {
        if (folders->is_unified) {
            const char *lines = kept_file_read(&file, 4 * KIB, "%s/io.max", folder);
            read_disk_limit(usage, USAGE_READ_LIMIT, lines, " rbps=");
            read_disk_limit(usage, USAGE_WRITE_LIMIT, lines, " wbps=");
            continue;
        }
        read_disk_limit(usage, USAGE_READ_LIMIT,
                        kept_file_read(&file, 4 * KIB, "%s/blkio.throttle.read_bps_device", folder),
                        " ");
        read_disk_limit(
            usage, USAGE_WRITE_LIMIT,
            kept_file_read(&file, 4 * KIB, "%s/blkio.throttle.write_bps_device", folder), " ");
    }
}
