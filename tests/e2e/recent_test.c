/* The service's own session: it is there unasked, and outlives commands, restarts and damage. */
#include "tests/support/serial_job.h"
#include "tests/support/service.h"

#include <fcntl.h>

SERVICE_SUITE(recent);

static const char *recording(void)
{
    return column_of(profctl_json("status"), "name");
}

Test(recent, can_be_exported_with_no_earlier_command)
{
    struct process job = puppet_start();
    puppet_do(&job, "span done; begin stuck");
    profctl("export", "recent", "--last", "5m", "-o", "stall.json");
    json_t *trace = trace_load("stall.json");
    cr_assert_eq(trace_count(trace, "X", "done"), 1);
    assert_json(trace_find(trace, "X", "stuck", 0), "args.open", "true");
    assert_json(trace, "profd.missing", "[]");
    puppet_finish(&job);
}

Test(recent, stop_pause_and_rm_touch_it_only_when_it_is_named)
{
    assert_fails(1, "must be named", "stop");
    assert_fails(1, "must be named", "pause");
    assert_fails(2, "rm", "rm");
    assert_fails(1, "is recording", "rm", "recent");
    assert_fails(1, "not been stopped", "rm", "sessions/recent.db");
    profctl("start", "s");
    profctl("pause");
    assert_text(column_of(profctl_json("status"), "state"), "recording paused");
    profctl("stop");
    profctl("pause", "recent");
    assert_fails(1, "must be named", "resume");
    assert_text(column_of(profctl_json("status"), "state"), "paused");
    profctl("stop", "recent");
    profctl("rm", "recent");
    cr_assert_eq(count_files("sessions/recent*"), 0);
    profctl("start", "recent");
    assert_text(column_of(profctl_json("status"), "state"), "recording");
}

Test(recent, started_again_it_keeps_its_past_and_marks_the_gap)
{
    struct process job = trainee_start("j");
    trainee_do(&job, "span before; begin across");
    assert_fails(1, "already recording", "start", "recent");
    profctl("stop", "recent");
    service_reconfigure(RECENT_CONFIG);
    assert_contains(profctl("status").errors, "it was stopped");
    puppet_do(&job, "span between");
    assert_fails(1, "kept for the service", "start", "recent", "--for", "1s");
    profctl("start", "recent");
    trainee_do(&job, "span after; end");
    assert_query_in("recent", "SELECT name FROM spans WHERE name != 'across' ORDER BY ts",
                    "hello before after");
    assert_query_in("recent", "SELECT count(*) FROM losses WHERE reason = 'stopped'", "1");
    assert_query_in("recent", "SELECT count(*), count(DISTINCT id) = count(*) FROM spans", "5,1");
    assert_query_in("recent", "SELECT count(*), max(end_ts) FROM processes", "1,");
    profctl("export", "recent", "-o", "trace.json");
    perfetto_query("trace.json", "SELECT 1");
}

Test(recent, stopped_or_paused_it_records_again_under_the_next_daemon)
{
    profctl("pause", "recent");
    profctl("stop", "recent");
    daemon_stop();
    daemon_start_service(RECENT_CONFIG);
    assert_text(recording(), "recent");
    assert_text(column_of(profctl_json("status"), "state"), "recording");
}

Test(recent, a_job_lives_through_sigterm_and_a_restart)
{
    setenv("PROFD_BLOCK", "1", 1);
    struct process job = serial_job_start(2, 0);
    puppet_do(&job, "emit 1000");
    serial_job_settle(&job);
    const char *open = query_in("recent", "SELECT id, ts FROM spans WHERE open ORDER BY id");
    puppet_do(&job, "emit 1000");
    daemon_stop();
    puppet_do(&job, "emit 1000");
    daemon_start_service(RECENT_CONFIG);
    serial_job_settle(&job);
    int64_t emitted = puppet_do(&job, "emit 1000");
    assert_query_in("recent", "SELECT id, ts FROM spans WHERE open ORDER BY id", open);
    puppet_finish(&job);
    profctl("save", "recent", "--as", "s");
    assert_all_stored(ANY_PROCESS, emitted);
    assert_query("SELECT count(*), sum(start_unknown) FROM spans WHERE name = 'thread'", "2,0");
    assert_query("SELECT end_reason FROM processes", "exit");
    assert_query("SELECT DISTINCT reason FROM losses", "daemon_down");
    assert_query_in("recent", "SELECT count FROM op_stats WHERE name = 'work'",
                    format("%" PRId64, emitted));
}

static void assert_starts_afresh(void)
{
    daemon_start_service(RECENT_CONFIG);
    struct process job = trainee_start("j");
    assert_query_in("recent", "SELECT name FROM spans", "hello");
    assert_contains(daemon_log(), "recent.damaged");
    assert_text(column_of(profctl_json("list"), "name"), "recent");
    puppet_finish(&job);
    daemon_stop();
}

Test(recent, a_file_that_is_no_session_is_set_aside)
{
    daemon_stop();
    run_ok(WORDS("sh", "-c", "rm sessions/recent.db*; echo rubbish > sessions/recent.db"));
    assert_starts_afresh();
    assert_text(read_file("sessions/recent.damaged", NULL), "rubbish\n");
    run_ok(WORDS("sh", "-c", "rm sessions/recent.db*; touch sessions/recent.db"));
    assert_starts_afresh();
}

Test(recent, a_file_that_is_cut_short_is_set_aside)
{
    profctl("stop", "recent");
    daemon_stop();
    cr_assert_eq(truncate("sessions/recent.db", 8192), 0);
    assert_starts_afresh();
}

/* Opening the file does not read this table, so the damage shows only once a job is stored. */
Test(recent, damage_that_shows_only_in_a_write_is_set_aside_too)
{
    profctl("stop", "recent");
    daemon_stop();
    const char *place =
        query_in("sessions/recent.db", "SELECT (rootpage - 1) * (SELECT * FROM pragma_page_size)"
                                       " FROM sqlite_master WHERE name = 'modules'");
    int file = open("sessions/recent.db", O_WRONLY | O_CLOEXEC);
    cr_assert_eq(pwrite(file, "rubbish", 7, strtol(place, NULL, 10)), 7);
    close(file);
    daemon_start_service(RECENT_CONFIG);
    struct process job = puppet_start();
    puppet_do(&job, "span lost");
    wait_until(count_files("sessions/recent.damaged") == 1 && strcmp(recording(), "recent") == 0);
    trainee_do(&job, "span kept");
    assert_query_in("recent", "SELECT count(*) FROM spans WHERE name = 'kept'", "1");
    assert_query_in("recent", "PRAGMA integrity_check", "ok");
}
