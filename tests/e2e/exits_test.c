/* How a process ended is recorded, and a failure fires a trigger that names it. */
#include "tests/support/users.h"

#include <sys/utsname.h>

FOLDER_SUITE(exits);

#define MANNERS                                                                                    \
    "SELECT end_reason, ifnull(json_extract(properties, '$.exit_status'),"                         \
    " 'signal ' || json_extract(properties, '$.exit_signal')) FROM processes ORDER BY start_ts"

static void await_ends(int count)
{
    wait_until(strtol(query_in("recent", "SELECT count(end_ts) FROM processes"), NULL, 10) ==
               count);
}

static void end_with(struct process *job, const char *commands)
{
    fprintf(job->input, "%s\n", commands);
    process_finish(job);
}

static const char *detail_of(const char *job)
{
    const char *sql = "SELECT value FROM meta WHERE key = 'trigger_detail'";
    return column_of(profctl_json("query", "-s", trigger_await("death", job), sql), "value");
}

static struct process start_rank(int rank)
{
    return trainee_start_with(
        WORDS("env", "PROFD_JOB=j", format("RANK=%d", rank), PROGRAM("trainee")));
}

Test(exits, every_failure_fires_wherever_the_process_is)
{
    daemon_start_service(RECENT_CONFIG);
    static const char *const endings[] = {"exit 1", "begin a; exit 2", "step 1; step_end; _exit 3",
                                          "exit 0", "begin a; _exit 0"};
    for (size_t index = 0; index < COUNT_OF(endings); index++) {
        struct process job = trainee_start(format("%zu", index));
        end_with(&job, endings[index]);
    }
    await_ends(COUNT_OF(endings));
    assert_query_in("recent", MANNERS, "exit,1 exit,2 abrupt,3 exit,0 exit,0");
    assert_text(detail_of("1"), "exited with status 2");
    daemon_stop();
    assert_text(triggers_fired(), "death:0 death:1 death:2");
}

/* The daemon meets it when the kernel has forgotten it. */
Test(exits, the_process_itself_tells_its_status)
{
    daemon_start_service(RECENT_CONFIG);
    profctl("status");
    process_freeze(&daemon_process);
    static const char *const endings[] = {"step 1; exit 7", "span a; note_exit 0; _exit 0",
                                          "note_exit 9; span a; note_exit 5; _exit 5"};
    for (size_t index = 0; index < COUNT_OF(endings); index++) {
        struct process job =
            process_start(WORDS("env", format("PROFD_JOB=%zu", index), PROGRAM("trainee")));
        end_with(&job, endings[index]);
    }
    kill(daemon_process.pid, SIGCONT);
    await_ends(COUNT_OF(endings));
    assert_query_in("recent", MANNERS, "exit,7 exit,0 abrupt,5");
    daemon_stop();
    assert_text(triggers_fired(), "death:0 death:2");
}

Test(exits, one_that_cannot_share_memory_tells_it_in_its_goodbye)
{
#ifdef RUNS_THREAD_SANITIZER
    SKIP_TEST("ThreadSanitizer writes a file as it starts, which the limit forbids");
#endif
    daemon_start_service(RECENT_CONFIG);
    struct process job = trainee_start_with(WORDS("prlimit", "--fsize=0", PROGRAM("trainee")));
    end_with(&job, "exit 4");
    assert_text(detail_of(""), "exited with status 4");
    assert_query_in("recent", MANNERS, "exit,4");
}

Test(exits, a_short_helper_that_fails_is_recorded_and_fires_none)
{
    daemon_start_service(RECENT_CONFIG);
    struct process helper = process_start(WORDS(PROGRAM("trainee")));
    end_with(&helper, "flush 1000; exit 1");
    await_ends(1);
    assert_query_in("recent", MANNERS, "exit,1");
    daemon_stop();
    assert_text(triggers_fired(), "");
}

Test(exits, a_schedulers_signal_is_a_failure_only_in_the_midst_of_work)
{
    signal(SIGHUP, SIG_DFL);
    daemon_start_service(RECENT_CONFIG);
    static const struct {
        const char *work;
        int signal;
    } cases[] = {{"step 1", SIGTERM},
                 {"begin a", SIGHUP},
                 {"step 1; step_end", SIGTERM},
                 {"step 1; step_end", SIGKILL}};
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct process job = trainee_start(format("%zu", index));
        trainee_do(&job, cases[index].work);
        kill(job.pid, cases[index].signal);
        await_ends((int)index + 1);
        process_finish(&job);
    }
    assert_text(detail_of("0"), "killed by signal 15 (Terminated)");
    daemon_stop();
    assert_text(triggers_fired(), "death:0 death:1 death:3");
}

Test(exits, workers_that_their_parent_dismisses_fire_none)
{
#ifdef RUNS_THREAD_SANITIZER
    SKIP_TEST("ThreadSanitizer cannot start a thread in the child of a threaded process");
#endif
    daemon_start_service(RECENT_CONFIG);
    struct process job = start_rank(0);
    pid_t workers[] = {(pid_t)puppet_do(&job, "busy_worker"),
                       (pid_t)puppet_do(&job, "busy_worker 1")};
    for (size_t index = 0; index < COUNT_OF(workers); index++) {
        REQUIRE(workers[index] > 0);
        kill(workers[index], SIGTERM);
    }
    await_ends(2);
    puppet_finish(&job);
    await_ends(3);
    assert_query_in("recent", MANNERS, "exit,0 abrupt,signal 15 abrupt,signal 15");
    daemon_stop();
    assert_text(triggers_fired(), "");
}

Test(exits, the_trigger_names_the_rank_that_failed_first)
{
    daemon_start_service("[disk]\nmin_free = 0\n[triggers]\nafter = 1h\nerror = no\n");
    struct process ranks[] = {start_rank(0), start_rank(1), start_rank(2)};
    trainee_do(&ranks[1], "step 1; span last");
    trainee_do(&ranks[2], "step 1; begin all_reduce");
    /* Rank 1 is slow to exit, and rank 0 is quicker to find that it has left. */
    end_with(&ranks[0], "step 1; error connection closed; exit 1");
    await_ends(1);
    end_with(&ranks[1], "exit 3");
    trainee_kill(&ranks[2], SIGTERM);
    await_ends(3);
    daemon_stop();
    assert_text(triggers_fired(), "death:j");
    daemon_start();
    assert_text(detail_of("j"), "rank 1 exited with status 3");
}

Test(exits, a_launcher_that_fails_after_its_rank_fires_no_second_one)
{
#ifdef RUNS_THREAD_SANITIZER
    SKIP_TEST("ThreadSanitizer cannot start a thread in the child of a threaded process");
#endif
    daemon_start_service(RECENT_CONFIG);
    struct process launcher = trainee_start("launcher");
    puppet_do(&launcher, "job_of_workers j; worker 3");
    await_ends(1);
    end_with(&launcher, "exit 1");
    await_ends(2);
    daemon_stop();
    assert_text(triggers_fired(), "death:j");
}

Test(exits, a_daemon_without_privileges_learns_of_a_signal_once_the_process_is_reaped)
{
    struct utsname system;
    if (uname(&system) < 0 || strverscmp(system.release, "6.15") < 0)
        SKIP_TEST("the kernel forgets how a process ended once it is reaped");
    shared_daemon_start(SHARED_CONFIG);
    struct process job = trainee_start_as(ALICE, "j");
    kill(job.pid, SIGKILL);
    await_ends(1);
    assert_query_in("recent", MANNERS, "abrupt,");
    process_finish(&job);
    assert_text(detail_of("j"), "killed by signal 9 (Killed)");
    assert_query_in("recent", MANNERS, "abrupt,signal 9");
}
