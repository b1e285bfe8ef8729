/* A job under a tight limit keeps most of it, and is recorded or leaves a loss that names it. */
#include "tests/support/users.h"

static void enter(void)
{
    sandbox_enter();
    if (IS_SANITIZED)
        SKIP_TEST("a sanitizer needs more room than these limits leave");
    setenv("PROFD_BLOCK", "1", 1);
}

TestSuite(ulimit, .init = enter, .fini = sandbox_leave);

/* Returns what `run` said. */
static const char *record_under(const char *limit, const char *commands)
{
    struct process job =
        process_start(PROFCTL("run", "-s", "s", "prlimit", limit, PROGRAM("trainee")));
    puppet_do(&job, commands);
    struct outcome outcome = process_finish(&job);
    cr_assert_eq(outcome.status, 0, "%s: %s", limit, outcome.errors);
    return outcome.errors;
}

Test(ulimit, with_some_room_all_is_recorded_and_the_job_keeps_two_thirds)
{
    daemon_start();
    static const char *const limits[] = {"--as=100000000",       "--data=100000000",
                                         "--nofile=12",          "--fsize=1000000",
                                         "--stack=100000000000", "--stack=65536"};
    for (size_t index = 0; index < COUNT_OF(limits); index++) {
        assert_lacks(record_under(limits[index], "noise 30000; flush 60000; touch 62"), "missing");
        assert_query("SELECT count(*), (SELECT count(*) FROM losses) FROM spans", "30000,0");
        profctl("rm", "s");
    }
}

Test(ulimit, without_room_for_a_sender_a_ring_is_read_at_the_end)
{
    daemon_start();
    static const char *const limits[][2] = {{"--as=30000000", "ulimit -v"},
                                            {"--data=20000000", "ulimit -d"},
                                            {"--nofile=6", "ulimit -n"}};
    for (size_t index = 0; index < COUNT_OF(limits); index++) {
        const char *said = record_under(limits[index][0], "noise 30000; touch 12");
        assert_contains(said, limits[index][1]);
        assert_query("SELECT count(*) > 1000, count(*) + (SELECT events FROM losses"
                     " WHERE reason = 'ring_full') >= 30000 FROM spans",
                     "1,1");
        assert_query("SELECT json_extract(properties, '$.exit_status') FROM processes", "0");
        profctl("rm", "s");
    }
}

Test(ulimit, without_room_for_a_ring_the_events_are_counted)
{
    daemon_start();
    assert_contains(record_under("--data=3000000", "span a; span b; step 1"), "ulimit -d");
    assert_query("SELECT reason, events FROM losses", "no_ring,3");
    profctl("rm", "s");
    assert_contains(record_under("--nofile=4", "span a"), "ulimit -n");
    assert_query("SELECT reason FROM losses", "not_salvaged");
}

Test(ulimit, a_job_with_few_descriptors_keeps_them_all_and_shows_as_missing_while_it_runs)
{
    daemon_start_service(RECENT_CONFIG);
    struct process job = process_start(WORDS("prlimit", "--nofile=8", PROGRAM("trainee")));
    struct process twin = process_start(WORDS("prlimit", "--nofile=8", PROGRAM("trainee")));
    cr_assert_eq(puppet_do(&job, "begin work; open_files"), puppet_do(&twin, "open_files"));
    const char *said = profctl("export", "recent", "-o", "trace.json").errors;
    assert_contains(said, "not_delivered");
    assert_contains(said, "ulimit -n");
    assert_lacks(said, "did not answer");
    trainee_kill(&job, SIGKILL);
    assert_query_in(trigger_await("death", ""), "SELECT name, open FROM spans", "work,1");
}

Test(ulimit, limits_on_threads_and_on_locked_memory_are_left_to_the_job)
{
    shared_daemon_start(SHARED_CONFIG);
    static const char *const limits[][3] = {
        {"--nproc=2", "span a; thread b", "ulimit -u"},
        {"--memlock=8000000", "lock_memory; span a; touch 6", "ulimit -l"}};
    for (size_t index = 0; index < COUNT_OF(limits); index++) {
        /* No other test runs a process as this user, whose threads all count. */
        struct process job =
            process_start(WORDS("prlimit", limits[index][0], "setpriv", "--reuid=61099",
                                "--pdeathsig=KILL", copied("bin/trainee")));
        pid_t pid = job.pid;
        puppet_do(&job, limits[index][1]);
        puppet_finish(&job);
        assert_query_in(
            "recent", format("SELECT count(*) FROM spans WHERE name = 'a' AND pid = %d", pid), "1");
        assert_contains(profctl("export", "recent", "-o", "trace.json").errors, limits[index][2]);
    }
}
