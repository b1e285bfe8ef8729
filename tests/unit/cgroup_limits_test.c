/* Limits of both versions of cgroups, from made-up folders. */
#include "daemon/host/cgroup_limits.h"

#include "tests/support/sandbox.h"

#include <sys/stat.h>

FOLDER_SUITE(cgroup_limits);

static struct usage usage_in(bool is_unified)
{
    CLEANUP(cgroup_folders_free) struct cgroup_folders folders = {.is_unified = is_unified};
    buffer_append(&folders.paths, "job\0pod", sizeof "job\0pod");
    struct usage usage = {0};
    usage_add_cpu_limits(&usage, &folders);
    usage_add_disk_limits(&usage, &folders);
    return usage;
}

static void write_text(const char *path, const char *text)
{
    write_file(path, text, strlen(text));
}

static void make_folders(void)
{
    cr_assert(mkdir("job", 0700) == 0 && mkdir("pod", 0700) == 0);
}

Test(cgroup_limits, those_of_an_outer_group_bind_in_the_second_version)
{
    make_folders();
    write_text("job/cpu.max", "max 100000\n");
    write_text("job/cpu.stat", "nr_throttled 0\nthrottled_usec 0\n");
    write_text("job/io.max", "8:0 rbps=9000 wbps=max riops=max wiops=max\n");
    write_text("pod/cpu.max", "75000 50000\n");
    write_text("pod/cpu.stat", "nr_throttled 3\nthrottled_usec 7\n");
    write_text("pod/io.max", "8:0 rbps=max wbps=max riops=5 wiops=max\n8:16 rbps=4000 wbps=max\n");
    struct usage usage = usage_in(true);
    cr_assert_eq(usage.values[USAGE_CPU_QUOTA], 150);
    cr_assert_eq(usage.values[USAGE_THROTTLED], 7000);
    cr_assert_eq(usage.values[USAGE_READ_LIMIT], 4000);
    cr_assert_eq(usage.values[USAGE_WRITE_LIMIT], 0);
}

Test(cgroup_limits, the_first_version_has_other_files_and_units)
{
    make_folders();
    write_text("job/cpu.cfs_quota_us", "20000\n");
    write_text("job/cpu.cfs_period_us", "100000\n");
    write_text("job/cpu.stat", "nr_throttled 3\nthrottled_time 7\n");
    write_text("pod/cpu.cfs_quota_us", "-1\n");
    write_text("pod/blkio.throttle.write_bps_device", "8:0 5000\n8:16 3000\n");
    struct usage usage = usage_in(false);
    cr_assert_eq(usage.values[USAGE_CPU_QUOTA], 20);
    cr_assert_eq(usage.values[USAGE_THROTTLED], 7);
    cr_assert_eq(usage.values[USAGE_READ_LIMIT], 0);
    cr_assert_eq(usage.values[USAGE_WRITE_LIMIT], 3000);
}

Test(cgroup_limits, a_quota_that_cannot_be_seen_still_shows_as_throttling)
{
    make_folders();
    write_text("job/cpu.stat.local", "throttled_usec 9\n");
    struct usage usage = usage_in(true);
    cr_assert_eq(usage.values[USAGE_CPU_QUOTA], 0);
    cr_assert_eq(usage.values[USAGE_THROTTLED], 9000);
}

Test(cgroup_limits, without_folders_nothing_is_known)
{
    struct usage usage = {0};
    usage_add_cpu_limits(&usage, &(struct cgroup_folders){0});
    cr_assert(!usage.is_known[USAGE_THROTTLED]);
}
