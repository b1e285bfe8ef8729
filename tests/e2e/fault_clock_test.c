/* The wall clock is set back, or the host reboots, as far as the daemon can tell: order holds. */
#include "tests/support/faults.h"
#include "tests/support/serial_job.h"
#include "tests/support/trace.h"

#include <fcntl.h>
#include <sched.h>

FOLDER_SUITE(fault_clock);

/* Each job has one thread, so that its spans follow each other. */
static void assert_in_order(void)
{
    assert_query("SELECT sum(ts < end_before) FROM (SELECT ts, lag(ts + dur)"
                 " OVER (ORDER BY process_id, args ->> 'serial') AS end_before"
                 " FROM spans WHERE name = 'work')",
                 "0");
}

static void assert_session_lasted_under(int64_t duration)
{
    cr_assert_lt(query_int("SELECT max(ts + dur) - min(ts) FROM spans"), duration);
}

Test(fault_clock, setting_the_wall_clock_back_reorders_nothing)
{
    int64_t start = monotonic_now();
    struct faults *faults = daemon_start_with_shim();
    profctl("start", "s");
    struct process before = serial_job_start(1, 0);
    puppet_do(&before, "emit 500");
    serial_job_settle(&before);
    faults->wall_clock_seconds = -3600;
    int64_t emitted = puppet_do(&before, "emit 500");
    wait_until(query_int("SELECT count(*) FROM wall_clock"
                         " WHERE round((ts - wall_ts) / 1e9) = 3600") > 0);
    puppet_finish(&before);
    assert_query("SELECT end_reason FROM processes", "exit");

    daemon_kill();
    faults = shim_begin();
    faults->wall_clock_seconds = -7200;
    daemon_start();
    shim_end();
    struct process after = serial_job_start(1, 0);
    emitted += puppet_do(&after, "emit 500");
    puppet_finish(&after);
    profctl("stop");

    assert_all_stored(ANY_PROCESS, emitted);
    assert_in_order();
    assert_session_lasted_under(monotonic_now() - start);
    cr_assert_eq(trace_count(trace_export_all(), "X", "work"), emitted);
}

/* With its time namespace's offset hidden, a program takes that clock for the host's. */
static const char on_this_boot[] = "mount --bind boot_id /proc/sys/kernel/random/boot_id &&"
                                   "mount --bind /dev/null /proc/$$/timens_offsets && exec \"$@\"";
#define ON_THIS_BOOT "unshare", "--mount", "sh", "-c", on_this_boot, "sh"

static bool move_monotonic_clock_of_children(int seconds)
{
    if (unshare(CLONE_NEWTIME) < 0)
        return false;
    int offsets = open("/proc/self/timens_offsets", O_WRONLY | O_CLOEXEC);
    bool is_moved = dprintf(offsets, "monotonic %d 0\n", seconds) > 0;
    close(offsets);
    return is_moved;
}

static void boot(const char *id, int extra_uptime_seconds, int wall_clock_seconds)
{
    write_file("boot_id", id, strlen(id));
    if (!move_monotonic_clock_of_children(extra_uptime_seconds) ||
        run(WORDS(ON_THIS_BOOT, "true")).status != 0)
        SKIP_TEST("this user may not make time and mount namespaces");
    shim_begin()->wall_clock_seconds = wall_clock_seconds;
    daemon_start_through(WORDS(ON_THIS_BOOT));
    shim_end();
}

static struct process emit_on_this_boot(void)
{
    struct process job = process_start(WORDS(ON_THIS_BOOT, PROGRAM("serial_job"), "1"));
    puppet_do(&job, "emit 500");
    serial_job_settle(&job);
    return job;
}

Test(fault_clock, a_session_carries_on_after_a_reboot_with_both_clocks_earlier)
{
    int64_t start = monotonic_now();
    boot("11111111-1111-1111-1111-111111111111\n", 100000, 0);
    profctl("start", "s");
    struct process before = emit_on_this_boot();
    daemon_kill();
    /* Its pid stays taken, as it may be by another process after a real reboot. */
    process_freeze(&before);

    boot("22222222-2222-2222-2222-222222222222\n", 0, -3600);
    struct process after = emit_on_this_boot();
    puppet_finish(&after);
    profctl("stop");
    kill(before.pid, SIGKILL);
    process_finish(&before);

    assert_all_stored(ANY_PROCESS, 1000);
    assert_in_order();
    assert_session_lasted_under(monotonic_now() - start);
    assert_query("SELECT end_reason FROM processes ORDER BY start_ts", "unknown exit");
    assert_query("SELECT reason FROM losses ORDER BY 1", "daemon_down not_salvaged");
    cr_assert_eq(trace_count(trace_export_all(), "X", "work"), 1000);
}
