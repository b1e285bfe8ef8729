/* `profctl run`, and the daemon that it brings up for a user who has none. */
#include "common/locations.h"
#include "common/procfs.h"
#include "tests/support/trace.h"

DAEMON_SUITE(run);

Test(run, it_passes_on_the_status_and_keeps_the_recording)
{
    struct outcome outcome =
        run(PROFCTL("run", "-s", "s", "-o", "trace.json", "sh", "-c",
                    format("'%s' brief; echo out; exit 7", PROGRAM("scenarios"))));
    cr_assert_eq(outcome.status, 7);
    cr_assert_str_eq(outcome.output, "out\n");
    cr_assert_eq(trace_count(trace_load("trace.json"), "X", "finished"), 100);
    assert_fails(128 + SIGKILL, "signal 9", "run", PROGRAM("scenarios"), "brief", "kill");
}

Test(run, it_forwards_signals)
{
    static const int signals[] = {SIGTERM, SIGUSR1};
    for (size_t index = 0; index < COUNT_OF(signals); index++) {
        struct process runner =
            process_start(PROFCTL("run", "-s", "s", PROGRAM("scenarios"), "await_signal"));
        process_read_line(&runner);
        kill(runner.pid, signals[index]);
        cr_assert_eq(process_finish(&runner).status, 100 + signals[index]);
        assert_query("SELECT name, open FROM spans", "waiting,1");
        profctl("rm", "s");
    }
}

Test(run, it_records_descendants_even_orphans_and_nobody_else)
{
    struct process bystander = puppet_start();
    puppet_do(&bystander, "begin unrelated");
    profctl("run", "-s", "s", "sh", "-c",
            format("'%s' orphan; env -u PROFD_RUN '%s' brief", PROGRAM("scenarios"),
                   PROGRAM("scenarios")));
    assert_query("SELECT name FROM instants", "orphaned");
    assert_query("SELECT DISTINCT name FROM spans ORDER BY 1", "finished unfinished");
    puppet_finish(&bystander);
}

Test(run, start_with_a_pid_records_orphans_too)
{
    const char *script = "exec 3<&0; \"$0\" <&3 & until [ -e go ]; do sleep 0.01; done;"
                         " \"$1\" orphan; touch done; wait";
    struct process shell =
        process_start(WORDS("setsid", "sh", "-c", script, PROGRAM("puppet"), PROGRAM("scenarios")));
    puppet_do(&shell, "flush 60000");
    profctl("start", "s", "--pid", format("%d", shell.pid));
    run_ok(WORDS(PROGRAM("scenarios"), "orphan"));
    write_file("go", "", 0);
    wait_until(access("done", F_OK) == 0);
    assert_query("SELECT name FROM instants", "orphaned");
    puppet_finish(&shell);
}

Test(run, mistakes_are_found_before_the_command_runs)
{
    assert_fails(127, "cannot run no-such-program", "run", "no-such-program");
    assert_fails(1, "cannot write absent/trace.json", "run", "-o", "absent/trace.json", "touch",
                 "ran");
    assert_fails(2, "usage: profctl run", "run");
    cr_assert(access("ran", F_OK) < 0);
    cr_assert_str_eq(profctl("list", "--format", "json").output, "[]\n");
}

Test(run, the_session_of_a_killed_runner_ends_with_its_processes)
{
    struct process runner = process_start(PROFCTL("run", "-s", "s", PROGRAM("puppet")));
    puppet_do(&runner, "span kept");
    kill(runner.pid, SIGKILL);
    process_finish(&runner);
    wait_until(strstr(profctl("list").output, "stopped"));
    assert_query("SELECT name FROM spans", "kept");
}

Test(run, the_example_learns_and_its_trace_loads_in_perfetto)
{
#ifdef RUNS_THREAD_SANITIZER
    SKIP_TEST("ThreadSanitizer cannot start a thread in the child of a threaded process");
#endif
    profctl("run", "-s", "s", "-o", "trace.json", built("examples/train"), "300");
    assert_query("SELECT avg(value) > 0.95 FROM counters WHERE name = 'accuracy' AND step >= 250",
                 "1");
    assert_query("SELECT name FROM processes ORDER BY 1", "data worker train");
    assert_query("SELECT count(*) FROM losses", "0");
    trace_check(WORDS("trace.json"));
    cr_assert_str_eq(
        perfetto_query("trace.json",
                       "SELECT count(*), (SELECT count(*) FROM counter),"
                       " (SELECT count(*) FROM flow), count(DISTINCT track_id) FROM slice"),
        format("[%s,300,5]",
               query_in("s", "SELECT (SELECT count(*) FROM spans) + 300 + 2 * (SELECT count(*) "
                             "FROM thread_births), count(*) FROM counters")));
}

/* ---- With no daemon and no socket named ---- */

static pid_t own_daemon;

static void stop_own_daemon(void)
{
    if (own_daemon == 0)
        return;
    kill(own_daemon, SIGTERM);
    wait_until(run(WORDS("flock", "-n", "state/profd/profd.lock", "true")).status == 0);
    own_daemon = 0;
}

static void leave(void)
{
    stop_own_daemon();
    sandbox_leave();
}

static void enter(void)
{
    sandbox_enter();
    unsetenv("PROFD_SOCKET");
}

TestSuite(own_daemon, .init = enter, .fini = leave);

static void skip_beside_a_service(void)
{
    if (access(SERVICE_SOCKET, F_OK) == 0)
        SKIP_TEST("this host runs the profd service, which the test would reach");
}

static void note_own_daemon(void)
{
    const char *status = profctl("status").output;
    own_daemon = (pid_t)strtol(strstr(status, "pid ") + strlen("pid "), NULL, 10);
    cr_assert_gt(own_daemon, 1);
}

Test(own_daemon, run_brings_one_up_and_later_commands_find_its_sessions)
{
    skip_beside_a_service();
    assert_fails(1, "no daemon is running", "status");
    const char *said = record_scenario("brief").errors;
    note_own_daemon();
    assert_contains(said, format("sessions are kept in %s/profd", getenv("XDG_STATE_HOME")));
    stop_own_daemon();
    assert_query("SELECT count(*) FROM spans", "101");
    profctl("rm", "s");
}

Test(own_daemon, run_brings_it_back_while_the_command_runs)
{
    skip_beside_a_service();
    struct process runner = process_start(PROFCTL("run", "-s", "s", PROGRAM("puppet")));
    puppet_do(&runner, "burst 500");
    note_own_daemon();
    kill(own_daemon, SIGTERM);
    wait_until(procfs_has_ended(own_daemon));
    puppet_do(&runner, "burst 500");
    wait_until(puppet_do(&runner, "flush 1000") == 0);
    note_own_daemon();
    cr_assert_eq(process_finish(&runner).status, 0);
    assert_query("SELECT count(*) FROM spans", "2000");
}

Test(own_daemon, stop_brings_one_up_for_a_session_that_waits)
{
    skip_beside_a_service();
    profctl("start", "s");
    note_own_daemon();
    struct process puppet = puppet_start();
    puppet_do(&puppet, "span before");
    stop_own_daemon();
    puppet_do(&puppet, "span meanwhile");
    struct outcome stopped = run(PROFCTL("stop"));
    note_own_daemon();
    cr_assert_eq(stopped.status, 0, "%s", stopped.errors);
    assert_query("SELECT name FROM spans ORDER BY ts", "before meanwhile");
    puppet_finish(&puppet);
}

Test(own_daemon, start_finds_a_process_that_was_running_before_it)
{
    skip_beside_a_service();
    struct process puppet = puppet_start();
    puppet_do(&puppet, "begin stuck");
    struct outcome started = run(PROFCTL("start", "s"));
    note_own_daemon();
    cr_assert_eq(started.status, 0, "%s", started.errors);
    assert_query("SELECT name, start_unknown FROM spans", "stuck,1");
    puppet_finish(&puppet);
}

Test(own_daemon, a_named_socket_is_never_replaced_by_one)
{
    assert_fails(1, "no daemon can be reached at absent", "run", "--socket", "absent", "true");
    cr_assert(access("state", F_OK) < 0);
}
