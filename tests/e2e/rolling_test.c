/* Rolling sessions, with the real daemon and real jobs. */
#include "common/buffer.h"
#include "tests/support/serial_job.h"
#include "tests/support/status.h"

#include <pthread.h>
#include <stdatomic.h>

DAEMON_SUITE(rolling);

static struct {
    pthread_t thread;
    atomic_bool should_stop;
    int64_t peak_bytes;
} watch;

static void *watch_size(void *unused)
{
    while (!watch.should_stop) {
        watch.peak_bytes = MAX(watch.peak_bytes, bytes_on_disk("s"));
        sleep_for(100 * MICROSECOND);
    }
    return unused;
}

static void start_watched(int megabytes)
{
    setenv("PROFD_BLOCK", "1", 1);
    profctl("start", "s", "--max-size", format("%dM", megabytes));
    cr_assert_eq(pthread_create(&watch.thread, NULL, watch_size, NULL), 0);
}

static void assert_stayed_within(int megabytes)
{
    watch.should_stop = true;
    pthread_join(watch.thread, NULL);
    cr_assert_leq(watch.peak_bytes, megabytes * MIB * 11 / 10);
}

/* Spans with names and arguments that neither repeat nor compress. */
static void emit_bulk(struct process *puppet, int count, int *emitted)
{
    AUTO_BUFFER commands = {0};
    for (int end = *emitted + count; *emitted < end; ++*emitted) {
        uint64_t noise = (uint64_t)*emitted * 0x9e3779b97f4a7c15U;
        buffer_printf(&commands, "text %" PRIx64 "; arg a %" PRIu64 "; end;", noise, noise >> 1);
    }
    puppet_do(puppet, buffer_string(&commands));
    serial_job_settle(puppet);
}

static void check_turning_over(int megabytes)
{
    start_watched(megabytes);
    struct process puppet = puppet_start();
    int emitted = 0;
    while (emitted < 8000 * megabytes)
        emit_bulk(&puppet, 200 * megabytes, &emitted);
    puppet_finish(&puppet);
    profctl("stop");
    assert_stayed_within(megabytes);
    assert_query("SELECT count(*) + (SELECT sum(events) FROM losses) FROM spans",
                 format("%d", emitted));
    /* If a minute ends meanwhile, its statistics may be more than so small an outline holds. */
    bool may_expire = query_int("SELECT (SELECT min(ts) FROM losses) / 60000000000"
                                " < (SELECT max(ts) FROM spans) / 60000000000");
    assert_query(
        format("SELECT reason FROM losses WHERE reason NOT IN ('thinned', 'outline_only'%s)",
               may_expire ? ", 'expired'" : ""),
        "");
    if (!may_expire)
        assert_query("SELECT sum(count) FROM op_stats", format("%d", emitted));
    cr_assert_gt(query_int("SELECT count(*) FROM spans"), 1000 * megabytes);
}

Test(rolling, the_least_budget_holds_at_every_moment, SLOW)
{
    check_turning_over(1);
}

Test(rolling, a_larger_budget_holds_at_every_moment, SLOW)
{
    check_turning_over(4);
}

Test(rolling, events_expire_by_time_though_no_new_ones_come)
{
    profctl("start", "s", "--keep", "200ms", "--outline", "1h", "--history", "0");
    struct process puppet = puppet_start();
    puppet_do(&puppet, "step 1; burst 50; step_end; flush 60000");
    wait_until(query_int("SELECT total(events) = 100 FROM losses WHERE reason = 'outline_only'"));
    assert_query("SELECT count(*) FROM spans", "0");
    assert_query("SELECT count(*) FROM steps", "1");
    wait_until(status_number("s", "outline") > SECOND + status_number("s", "detail"));
    cr_assert_geq(status_number("s", "detail"), 200 * MILLISECOND);
    puppet_finish(&puppet);
}

Test(rolling, its_settings_and_live_blocks_outlive_the_daemon)
{
    profctl("start", "s", "--keep", "200ms", "--max-size", "2M", "--outline", "300ms");
    struct process puppet = puppet_start();
    puppet_do(&puppet, "begin main; alloc heap 16 100; alloc heap 32 20; counter level 7");
    puppet_do(&puppet, "flush 60000");
    wait_until(query_int("SELECT count(*) FROM counters") == 0);
    daemon_kill();
    daemon_start();
    cr_assert_eq(status_number("s", "max_size"), 2 * MIB);
    assert_query("SELECT value FROM meta WHERE key IN ('keep', 'outline') ORDER BY key",
                 "200000000 300000000");
    serial_job_settle(&puppet);
    puppet_do(&puppet, "free heap 16; flush 60000");
    wait_until(query_int("SELECT count(*) FROM counter_openings WHERE value = 20") == 1);
    profctl("stop");
    json_t *trace = trace_export("--last", "1ms");
    assert_json(trace_find(trace, "C", "level", 0), "args.value", "7.0");
    cr_assert_eq(trace_count(trace, "X", "main"), 1);
    puppet_finish(&puppet);
}
