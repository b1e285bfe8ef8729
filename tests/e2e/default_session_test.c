/* Which session a reading command takes when none is named. users_test.c has an unprivileged
 * user's. */
#include "tests/support/service.h"

SERVICE_SUITE(default_session);

#define assert_default(name) assert_contains(profctl("stacks").errors, "using session " name "\n")

static void record_run(const char *name)
{
    profctl("run", "-s", name, "--", "sh", "-c", format("echo 'span s' | %s", PROGRAM("trainee")));
}

Test(default_session, every_reading_command_prefers_a_live_job_to_a_stopped_session)
{
    record_run("old");
    struct process job = trainee_start("j");
    trainee_do(&job, "step 1; begin live");
    for (const char *const *command = WORDS("top", "doctor", "stacks", "stats", "show", "path");
         *command; command++)
        assert_contains(profctl(*command).errors, "using session recent\n");
    assert_contains(profctl("export", "-o", "t.json").errors, "using session recent\n");
    assert_contains(profctl("report", "-o", "r.html").errors, "using session recent\n");
    assert_contains(profctl("query", "SELECT name FROM spans WHERE open").output, "live");
    puppet_finish(&job);
}

Test(default_session, a_recording_session_comes_first_and_a_triggered_one_never)
{
    struct process job = trainee_start("j");
    trainee_do(&job, "error oops");
    trigger_await("error", "j");
    assert_default("recent");
    profctl("start", "older");
    profctl("start", "newer");
    profctl("start", "stopped");
    profctl("stop", "stopped");
    assert_default("newer");
    profctl("stop", "newer");
    assert_default("older");
    profctl("stop");
    assert_default("recent");
    profctl("start", "last");
    profctl("stop", "recent");
    profctl("stop", "last");
    assert_default("last");
    puppet_finish(&job);
}

Test(default_session, what_has_just_been_stopped_is_exported_beside_the_job_that_it_recorded)
{
    struct process job = trainee_start("j");
    profctl("start", "s");
    trainee_do(&job, "span work");
    profctl("stop");
    assert_contains(profctl("export", "-o", "t.json").errors, "using session s\n");
    assert_default("recent");
    puppet_finish(&job);
}

Test(default_session, a_run_that_has_just_ended_is_read_even_beside_an_older_job)
{
    record_run("alone");
    assert_default("alone");
    struct process job = trainee_start("j");
    trainee_do(&job, "step 1");
    record_run("beside");
    trainee_do(&job, "worker 0");
    assert_default("beside");
    puppet_finish(&job);
}

Test(default_session, a_run_of_an_hour_ago_gives_way_to_a_job_that_is_older_still)
{
    struct process job = trainee_start("j");
    trainee_do(&job, "step 1");
    record_run("old");
    run_ok(WORDS("sqlite3", "sessions/old.db", "UPDATE wall_clock SET wall_ts = wall_ts - 36e11"));
    assert_default("recent");
    puppet_finish(&job);
    assert_default("recent");
}

Test(default_session, a_job_that_is_only_in_recent_beats_an_older_session_after_its_end)
{
    record_run("old");
    struct process job = trainee_start("j");
    trainee_do(&job, "step 1");
    puppet_finish(&job);
    assert_default("recent");
    profctl("start", "later");
    profctl("stop");
    assert_default("later");
}
