/* Sessions, triggers and `profctl run` outlive a restart of the daemon. */
#include "tests/support/service.h"

FOLDER_SUITE(restart);

#define LATE_TRIGGERS "[disk]\nmin_free = 0\n[triggers]\nafter = 1h\n"

static const char *detail_of(const char *session)
{
    const char *sql = "SELECT value FROM meta WHERE key = 'trigger_detail'";
    return column_of(profctl_json("query", "-s", session, sql), "value");
}

static void await_waiting(const struct process *runner)
{
    wait_until(strstr(read_file(format("/proc/self/fd/%d", runner->errors), NULL), "waiting for"));
}

Test(restart, a_run_stores_every_span_also_of_a_process_that_starts_meanwhile)
{
    daemon_start();
    struct process runner = process_start(
        PROFCTL("run", "-s", "s", "sh", "-c", "echo; read -r go; exec \"$0\"", PROGRAM("puppet")));
    process_read_line(&runner);
    daemon_stop();
    fputs("go\n", runner.input);
    puppet_do(&runner, "burst 1000");
    daemon_start();
    wait_until(puppet_do(&runner, "burst 0; flush 1000") == 0);
    puppet_do(&runner, "burst 1000");
    daemon_stop();
    assert_query_in("sessions/s.db", "SELECT count(*) FROM spans", "4000");
    puppet_do(&runner, "burst 1000");
    daemon_start();
    cr_assert_eq(process_finish(&runner).status, 0);
    assert_query("SELECT count(*) FROM spans", "6000");
    assert_query("SELECT DISTINCT reason FROM losses", "daemon_down");
}

static struct process end_a_run_without_daemon(const char *status)
{
    struct process runner = process_start(
        PROFCTL("run", "-s", "s", "-o", "trace.json", "env", "PROFD_JOB=j", PROGRAM("trainee")));
    trainee_do(&runner, "step 1; span before");
    daemon_stop();
    fprintf(runner.input, "span lost; exit %s\n", status);
    fflush(runner.input);
    await_waiting(&runner);
    return runner;
}

static void assert_end_is_missing(const char *status)
{
    assert_query_in("sessions/s.db",
                    "SELECT end_reason, json_extract(properties, '$.exit_status'), reason"
                    " FROM processes JOIN losses USING (process_id)",
                    format("exit,%s,not_salvaged", status));
    json_t *trace = trace_load("trace.json");
    cr_assert_eq(trace_count(trace, "X", "before"), 1);
    assert_contains(json_text_at(trace, "profd.missing"), "not_salvaged");
}

Test(restart, a_run_waits_for_the_next_daemon_and_tells_it_how_the_command_ended)
{
    daemon_start_service(RECENT_CONFIG);
    struct process runner = end_a_run_without_daemon("3");
    daemon_start_service(RECENT_CONFIG);
    cr_assert_eq(process_finish(&runner).status, 3);
    assert_end_is_missing("3");
    assert_text(detail_of(trigger_await("death", "j")), "exited with status 3");
}

Test(restart, a_run_that_gets_no_daemon_counts_the_loss_and_exports)
{
    daemon_start();
    struct process runner = end_a_run_without_daemon("0");
    kill(runner.pid, SIGINT);
    struct outcome outcome = process_finish(&runner);
    cr_assert_eq(outcome.status, 1);
    assert_contains(outcome.errors, "missing (not_salvaged)");
    assert_end_is_missing("0");
    assert_contains(profctl("list", "--dir", "sessions").output, "stopped");
}

Test(restart, a_run_that_cannot_stop_its_session_shows_the_gap_in_its_trace)
{
    daemon_start();
    struct process runner = end_a_run_without_daemon("0");
    unlink("sessions/profd.lock");
    kill(runner.pid, SIGINT);
    assert_contains(process_finish(&runner).errors, "misses all that was emitted since");
    assert_contains(json_text_at(trace_load("trace.json"), "profd.missing"), "not_delivered");
}

Test(restart, a_waiting_session_can_be_stopped_by_its_path)
{
    daemon_start();
    profctl("start", "s");
    assert_fails(1, "a daemon is using", "stop", "--socket", "absent", "sessions/s.db");
    daemon_stop();
    assert_contains(profctl("stop", "sessions/s.db").errors, "stopped session s");
    assert_fails(1, "it is not recording", "stop", "sessions/s.db");
}

Test(restart, a_job_that_dies_meanwhile_leaves_a_trigger_and_a_loss)
{
#ifdef RUNS_THREAD_SANITIZER
    SKIP_TEST("ThreadSanitizer cannot start a thread in the child of a threaded process");
#endif
    daemon_start_service(RECENT_CONFIG);
    struct process job = trainee_start("j");
    trainee_do(&job, "step 1; step_end");
    pid_t worker = (pid_t)puppet_do(&job, "busy_worker");
    REQUIRE(worker > 0);
    struct process survivor = trainee_start("survivor");
    daemon_stop();
    kill(worker, SIGTERM);
    pid_t pid = job.pid;
    trainee_kill(&job, SIGKILL);
    daemon_start_service(RECENT_CONFIG);
    const char *session = trigger_await("death", "j");
    assert_text(detail_of(session), "ended while no daemon was watching");
    assert_query_in(session, format("SELECT reason FROM losses WHERE pid = %d", pid),
                    "not_salvaged");
    assert_query_in(session, "SELECT value FROM meta WHERE key = 'trigger_pid'", format("%d", pid));
    puppet_finish(&survivor);
    daemon_stop();
    assert_text(triggers_fired(), "death:j");
}

Test(restart, a_job_that_dies_before_it_has_come_back_leaves_them_too)
{
    daemon_start_service(RECENT_CONFIG);
    struct process job = trainee_start("j");
    process_freeze(&job);
    daemon_kill();
    daemon_start_service(RECENT_CONFIG);
    pid_t pid = job.pid;
    trainee_kill(&job, SIGKILL);
    assert_query_in(trigger_await("death", "j"), "SELECT reason, pid FROM losses WHERE pid",
                    format("not_salvaged,%d", pid));
}

Test(restart, a_trigger_that_waits_outlives_a_killed_daemon_and_is_saved_once)
{
    daemon_start_service(LATE_TRIGGERS);
    struct process job = trainee_start("j");
    trainee_do(&job, "error oops; flush 60000");
    wait_until(count_files("sessions/.pending-triggers") == 1);
    daemon_kill();
    daemon_start_service(LATE_TRIGGERS);
    assert_query_in(trigger_await("error", "j"), "SELECT message FROM errors", "oops");
    daemon_kill();
    daemon_start_service(LATE_TRIGGERS);
    daemon_stop();
    assert_text(triggers_fired(), "error:j");
    cr_assert_eq(count_files("sessions/.pending*"), 0);
}
