/* What fires a trigger, what does not, and what the saved session holds. */
#include "tests/support/faults.h"
#include "tests/support/service.h"

#include <sys/resource.h>
#include <sys/utsname.h>

FOLDER_SUITE(triggers);

/* Steps on a loaded machine vary too much for the default. */
#define NO_SLOW_STEPS "slow_step = off\n"
#define QUICK_STEPS "step 1; step 2; step 3; step 4; step 5; step 6; step 7"

static const char *fact(const char *session, const char *key)
{
    return column_of(profctl_json("query", "-s", session,
                                  format("SELECT value FROM meta WHERE key = '%s'", key)),
                     "value");
}

static void assert_starts_before(const char *session, int step)
{
    assert_query_in(session,
                    format("SELECT ts - (SELECT value FROM meta WHERE key = 'start_ts')"
                           " FROM steps WHERE step = %d",
                           step),
                    "1000000");
    profctl("export", session, "-o", "trace.json");
    trace_check(WORDS("trace.json"));
}

/* The last one shows that triggers work, and a daemon that stops saves any that still wait. */
static void assert_fired_before_the_next(const char *expected)
{
    profctl("show", "recent");
    struct process job = trainee_start("last");
    trainee_do(&job, "error last");
    const char *last = trigger_await("error", "last");
    daemon_stop();
    unlink(format("sessions/%s.db", last));
    assert_text(triggers_fired(), expected);
}

static void await_ends(int count)
{
    wait_until(strtol(query_in("recent", "SELECT count(end_ts) FROM processes"), NULL, 10) ==
               count);
}

/* ---- Trouble ---- */

Test(triggers, an_error_is_saved_with_the_other_processes)
{
    daemon_start_service(RECENT_CONFIG "before = 1ms\n");
    struct process bystander = trainee_start("bystander");
    trainee_do(&bystander, "begin waiting");
    struct process job = trainee_start("j");
    trainee_do(&job, "nap 5; step 1; span cause; nap 50; begin effect; error out of memory; end");
    const char *session = trigger_await("error", "j");
    assert_starts_before(session, 1);
    assert_query_in(session, "SELECT name FROM spans ORDER BY ts", "waiting cause effect");
    assert_query_in(session, "SELECT message FROM errors", "out of memory");
    assert_text(fact(session, "trigger_pid"), format("%d", job.pid));
    assert_json(profctl_json("show", session), "0.trigger", "\"error: out of memory\"");
    profctl("save", session, "--as", "kept");
    assert_json(profctl_json("show", "kept"), "0.trigger", "\"error: out of memory\"");
    profctl("save", session, "--job", "bystander", "--as", "apart");
    assert_json(profctl_json("show", "apart"), "0.trigger", "null");
}

Test(triggers, a_death_is_saved_with_the_last_events)
{
    daemon_start_service(RECENT_CONFIG "before = 1ms\n");
    struct process job = trainee_start("j");
    puppet_do(&job, "nap 5; step 1; span cause; nap 50; begin fatal");
    trainee_kill(&job, SIGKILL);
    const char *session = trigger_await("death", "j");
    assert_starts_before(session, 1);
    assert_query_in(session, "SELECT name, open FROM spans ORDER BY ts", "cause,0 fatal,1");
    assert_query_in(session, "SELECT end_reason FROM processes", "abrupt");
}

Test(triggers, a_crash_and_a_failing_worker_are_deaths)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    daemon_start_service(RECENT_CONFIG);
    struct process job = trainee_start("crash");
    puppet_do(&job, "begin fatal");
    trainee_kill(&job, SIGABRT);
    job = trainee_start("worker");
    puppet_do(&job, "worker 3");
    await_ends(2);
    assert_fired_before_the_next("death:crash death:worker");
}

Test(triggers, a_slow_step_is_saved_from_before_its_start)
{
    daemon_start_service(RECENT_CONFIG "before = 1ms\n");
    struct process job = trainee_start("j");
    trainee_do(&job, "nap 5; " QUICK_STEPS "; begin slow; nap 300; end; step 8");
    const char *session = trigger_await("slow_step", "j");
    assert_starts_before(session, 7);
    assert_contains(fact(session, "trigger_detail"), "step 7 took ");
    assert_query_in(session, "SELECT name, dur >= 300e6, open FROM spans", "slow,1,0");
}

Test(triggers, a_stall_is_saved_once_with_where_it_is_stuck)
{
    daemon_start_service(RECENT_CONFIG "before = 1ms\nstall = 300ms\ncooldown = 0\n");
    struct process job = trainee_start("j");
    trainee_do(&job, "nap 5; " QUICK_STEPS "; begin all_reduce");
    const char *session = trigger_await("stall", "j");
    assert_starts_before(session, 7);
    assert_text(column_of(profctl_json("stacks", session), "name"), "all_reduce");
    trainee_do(&job, "end; step_end");
    assert_fired_before_the_next("stall:j");
}

Test(triggers, a_frozen_job_stalls)
{
    daemon_start_service(RECENT_CONFIG NO_SLOW_STEPS "stall = 2s\n");
    struct process job = trainee_start("j");
    trainee_do(&job, "step 1; begin stuck");
    process_freeze(&job);
    const char *session = trigger_await("stall", "j");
    json_t *stacks = profctl_json("stacks", session);
    assert_text(column_of(stacks, "name"), "stuck");
    assert_text(column_of(stacks, "step"), "1");
    assert_query_in(session, "SELECT reason FROM losses", "not_delivered");
}

/* ---- What is ordinary ---- */

Test(triggers, successes_and_exec_fire_none)
{
    daemon_start_service(RECENT_CONFIG);
    static const char *const endings[] = {"step 1", "step 1; begin a; exit 0", "begin a; exit 256",
                                          "step 1; begin a; exec cat", "_exit 0"};
    for (size_t index = 0; index < COUNT_OF(endings); index++) {
        struct process job = trainee_start(format("%zu", index));
        fprintf(job.input, "%s\n", endings[index]);
        fflush(job.input);
        if (index > 0)
            await_ends((int)index + 1);
        process_finish(&job);
    }
    assert_fired_before_the_next("");
}

/* Before Linux 6.15, the daemon learns how a process ended only while it is not reaped. */
Test(triggers, a_workers_clean_end_an_interrupt_and_a_broken_pipe_fire_none)
{
    daemon_start_service(RECENT_CONFIG);
    static const int signals[] = {0, SIGINT, SIGPIPE};
    for (size_t index = 0; index < COUNT_OF(signals); index++) {
        struct process job = trainee_start(format("%zu", index));
        puppet_do(&job, "step 1; begin work");
        kill(job.pid, signals[index]);
        fputs("_exit 0\n", job.input);
        fflush(job.input);
        await_ends((int)index + 1);
        process_finish(&job);
    }
    assert_fired_before_the_next("");
}

Test(triggers, ordinary_ends_fire_none_though_they_are_reaped_before_the_daemon_looks)
{
    struct utsname system;
    if (uname(&system) < 0 || strverscmp(system.release, "6.15") < 0)
        SKIP_TEST("the kernel forgets how a process ended once it is reaped");
    daemon_start_service(RECENT_CONFIG);
    struct process job = trainee_start("j");
    trainee_do(&job, "worker 0; step 1; begin work");
    process_freeze(&daemon_process);
    trainee_kill(&job, SIGINT);
    kill(daemon_process.pid, SIGCONT);
    await_ends(2);
    assert_fired_before_the_next("");
}

Test(triggers, warming_up_and_the_end_of_the_steps_fire_none)
{
    daemon_start_service(RECENT_CONFIG "stall = 1500ms\n");
    struct process done = trainee_start("done");
    trainee_do(&done, "step 1; step 2; nap 150; step 3; step_end");
    struct process server = trainee_start("server");
    trainee_do(&server, "begin serve");
    struct process stuck = trainee_start("stuck");
    trainee_do(&stuck, "step 1");
    trigger_await("stall", "stuck");
    assert_fired_before_the_next("stall:stuck");
}

Test(triggers, a_frozen_daemon_fires_none)
{
    daemon_start_service(RECENT_CONFIG NO_SLOW_STEPS "stall = 2s\n");
    struct process job = trainee_start("healthy");
    trainee_do(&job, "train; nap 50");
    struct process stuck = trainee_start("stuck");
    trainee_do(&stuck, "step 1");
    process_freeze(&daemon_process);
    puppet_do(&job, "nap 3000");
    kill(daemon_process.pid, SIGCONT);
    trigger_await("stall", "stuck");
    assert_fired_before_the_next("stall:stuck");
}

/* ---- Settings ---- */

Test(triggers, each_can_be_switched_off)
{
    daemon_start_service(RECENT_CONFIG "death = no\nerror = no\nslow_step = off\nstall = off\n");
    struct process job = trainee_start("j");
    trainee_do(&job, QUICK_STEPS "; error oops; nap 200; step 8; begin stuck; nap 1100");
    trainee_kill(&job, SIGKILL);
    await_ends(1);
    service_reconfigure(RECENT_CONFIG);
    assert_fired_before_the_next("");
}

Test(triggers, none_fires_while_recent_is_paused)
{
    daemon_start_service(RECENT_CONFIG);
    struct process job = trainee_start("j");
    profctl("pause", "recent");
    trainee_do(&job, "error oops");
    profctl("resume", "recent");
    assert_fired_before_the_next("");
}

Test(triggers, one_kind_fires_once_for_a_job_within_the_cooldown)
{
    daemon_start_service(RECENT_CONFIG);
    for (int rank = 0; rank < 3; rank++) {
        struct process job = trainee_start("j");
        trainee_do(&job, "begin work; error oops");
        trainee_kill(&job, SIGKILL);
    }
    wait_until(strstr(profctl("status").output, "2 saved, which `profctl jobs` lists; 4 held"));
    assert_fired_before_the_next("death:j error:j");
}

Test(triggers, after_the_cooldown_it_fires_again_up_to_the_hourly_limit)
{
    daemon_start_service(RECENT_CONFIG "cooldown = 50ms\nmax_per_hour = 3\n");
    struct process job = trainee_start("j");
    for (int round = 0; round < 5; round++)
        trainee_do(&job, "nap 60; error oops");
    wait_until(strstr(profctl("status").output, "3 saved, which `profctl jobs` lists; 2 held"));
    assert_text(triggers_fired(), "error:j error:j error:j");
}

Test(triggers, the_oldest_go_when_their_budget_is_used_up)
{
    daemon_start_service(RECENT_CONFIG "max_size = 1M\n");
    profctl("save", "recent", "--as", "mine");
    const char *first = NULL;
    for (int round = 0; round < 8; round++) {
        struct process job = trainee_start(format("%d", round));
        trainee_do(&job, "error oops");
        const char *session = trigger_await("error", format("%d", round));
        first = first ? first : session;
        puppet_finish(&job);
    }
    wait_until(strtol(run(WORDS("sh", "-c", "cat sessions/trigger-* | wc -c")).output, NULL, 10) <=
               (long)MIB);
    assert_contains(daemon_log(), format("removed session %s,", first));
    assert_lacks(triggers_fired(), "error:0");
    assert_contains(triggers_fired(), "error:6 error:7");
    cr_assert_eq(count_files("sessions/mine.db"), 1);
}

Test(triggers, a_window_that_is_too_large_is_shortened_towards_the_trouble)
{
    setenv("PROFD_BLOCK", "1", 1);
    daemon_start_service(RECENT_CONFIG "max_size = 1M\n");
    struct process job = trainee_start("j");
    trainee_do(&job, "noise 150000; nap 20; begin last; error oops; end");
    const char *session = trigger_await("error", "j");
    assert_query_in(session, "SELECT sum(name = 'last'), count(*) < 150000 FROM spans", "1,1");
    assert_contains(fact(session, "trigger_detail"), "oops (its window was shortened");
}

Test(triggers, a_stall_that_is_shortened_keeps_its_beginning)
{
    setenv("PROFD_BLOCK", "1", 1);
    daemon_start_service(RECENT_CONFIG NO_SLOW_STEPS "max_size = 1M\nstall = 3s\n");
    struct process job = trainee_start("j");
    trainee_do(&job, "noise 150000; nap 20; step 1; span cause; begin stuck");
    const char *session = trigger_await("stall", "j");
    assert_query_in(session, "SELECT sum(name = 'cause'), count(*) < 150000 FROM spans", "1,1");
    assert_query_in(session,
                    "SELECT count(*) > 0 FROM stack_dumps"
                    " WHERE ts >= (SELECT value FROM meta WHERE key = 'trigger_ts')",
                    "1");
}

Test(triggers, a_sweep_that_fails_alike_does_not_use_up_another_jobs_first)
{
    daemon_start_service(RECENT_CONFIG "max_per_hour = 2\n");
    for (int round = 0; round < 5; round++) {
        struct process job = trainee_start(format("%d", round));
        trainee_do(&job, "step 1");
        trainee_kill(&job, round == 4 ? SIGKILL : SIGTERM);
        if (round < 2 || round == 4)
            trigger_await("death", format("%d", round));
    }
    assert_text(triggers_fired(), "death:0 death:1 death:4");
}

Test(triggers, a_step_across_a_gap_in_recent_is_not_slow)
{
    daemon_start_service(RECENT_CONFIG "slow_step_min = 1s\n");
    struct process job = trainee_start("j");
    trainee_do(&job, "step 1; step 2; step 3; step 4; step 5; step 6; step 7");
    profctl("stop", "recent");
    puppet_do(&job, "nap 1100; step 8");
    profctl("start", "recent");
    trainee_do(&job, "step 9; error last");
    trigger_await("error", "j");
    assert_text(triggers_fired(), "error:j");
}

Test(triggers, frequent_errors_neither_hold_back_nor_push_out_a_death, SLOW)
{
    daemon_start_service(RECENT_CONFIG "max_size = 1M\nmax_per_hour = 8\n");
    for (int round = 0; round < 10; round++) {
        bool dies = round % 9 == 0;
        struct process job = trainee_start(format("%d", round));
        trainee_do(&job, dies ? "begin work" : "error oops");
        if (dies)
            trainee_kill(&job, SIGKILL);
        trigger_await(dies ? "death" : "error", format("%d", round));
    }
    wait_until(!strstr(triggers_fired(), "error:1"));
    assert_contains(triggers_fired(), "death:0 death:9");
}

Test(triggers, one_that_is_saved_while_recent_cannot_be_written_shows_the_gap)
{
    struct faults *faults = shim_begin();
    daemon_start_service(RECENT_CONFIG);
    shim_end();
    struct process job = trainee_start("j");
    faults->is_log_failing = true;
    puppet_do(&job, "error oops");
    const char *session = trigger_await("error", "j");
    assert_query_in(session,
                    "SELECT reason FROM losses, meta WHERE key = 'trigger_ts'"
                    " AND value BETWEEN ts AND ts + dur AND process_id IS NULL",
                    "not_stored");
}

Test(triggers, one_that_finds_no_room_is_counted)
{
    run_ok(WORDS("sh", "-c", "mkdir -pm 700 sessions && truncate -s 3M sessions/ballast"));
    daemon_start_service("[disk]\nmin_free = 0\nmax_size = 2M\n[triggers]\nafter = 0\n");
    struct process job = trainee_start("j");
    puppet_do(&job, "error oops");
    wait_until(strstr(profctl("status").output, "1 could not be saved or kept"));
    assert_contains(profctl("status", "--format", "prometheus").output, "triggers_lost_total 1");
}

/* ---- In `jobs` ---- */

Test(triggers, jobs_shows_them_for_live_and_ended_jobs_and_after_a_restart)
{
    daemon_start_service(RECENT_CONFIG);
    struct process live = trainee_start("live");
    trainee_do(&live, "error oops");
    const char *error = trigger_await("error", "live");
    struct process dead = trainee_start("dead");
    puppet_do(&dead, "begin work");
    trainee_kill(&dead, SIGKILL);
    const char *death = trigger_await("death", "dead");
    const char *both = format("%s %s", error, death);
    for (int round = 0; round < 2; round++) {
        wait_until(strcmp(column_of(profctl_json("jobs"), "triggered"), both) == 0);
        assert_text(column_of(profctl_json("jobs"), "job"), "live dead");
        assert_text(column_of(profctl_json("jobs"), "processes"), "1 0");
        daemon_stop();
        daemon_start_service(RECENT_CONFIG);
        trainee_do(&live, "span back");
    }
    profctl("rm", death);
    assert_text(column_of(profctl_json("jobs"), "triggered"), error);
}

Test(triggers, trouble_just_before_the_daemon_stops_is_saved)
{
    daemon_start_service("[disk]\nmin_free = 0\n[triggers]\nafter = 1h\n");
    struct process job = trainee_start("j");
    trainee_do(&job, "error oops");
    daemon_stop();
    assert_text(triggers_fired(), "error:j");
}

Test(triggers, hostile_text_stays_text)
{
    const char *job_id = "../../x'); DROP TABLE meta; --\033[2J\"%s%n";
    const char *message = "a\nprofd: forged\033]0;title\a %n'\"\xff";
    setenv("MESSAGE", format("%s%0300d", message, 0), 1);
    daemon_start_service(RECENT_CONFIG);
    struct process job = trainee_start(job_id);
    trainee_do(&job, "error_from MESSAGE");
    wait_until(strstr(profctl("jobs").output, "trigger-") && strstr(daemon_log(), "saved session"));
    json_t *jobs = profctl_json("jobs");
    assert_text(column_of(jobs, "job"), job_id);
    const char *session = column_of(jobs, "triggered");
    assert_text(fact(session, "trigger_job"), job_id);
    assert_contains(fact(session, "trigger_detail"), "a\nprofd: forged\033]0;title\a %n'\"\uFFFD0");
    const char *shown[] = {daemon_log(), profctl("jobs").output, profctl("show", session).output,
                           run(PROFCTL("show", session, "--job", "none")).errors};
    for (size_t index = 0; index < COUNT_OF(shown); index++) {
        assert_lacks(shown[index], "\033");
        assert_lacks(shown[index], "\nprofd: forged");
    }
    cr_assert_eq(count_files("sessions/*.db"), 2);
}
