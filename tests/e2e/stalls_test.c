/* A job that stops is stalled wherever it is, and whichever daemon sees it. */
#include "tests/support/service.h"

FOLDER_SUITE(stalls);

#define STALL_CONFIG RECENT_CONFIG "slow_step = off\nstall = 500ms\n"
#define WHOLE_STEPS                                                                                \
    "step 1; step_end; step 2; step_end; step 3; step_end; step 4; step_end; step 5; step_end"

static struct process start_rank(const char *job, int rank, int world_size)
{
    return trainee_start_with(WORDS("env", format("PROFD_JOB=%s", job), format("RANK=%d", rank),
                                    format("WORLD_SIZE=%d", world_size), PROGRAM("trainee")));
}

static void assert_stall(const char *job, const char *detail)
{
    assert_contains(json_text_at(profctl_json("show", trigger_await("stall", job)), "0.trigger"),
                    detail);
}

Test(stalls, one_between_steps_and_outside_any_span_fires)
{
    daemon_start_service(STALL_CONFIG);
    struct process job = trainee_start("j");
    trainee_do(&job, WHOLE_STEPS);
    assert_stall("j", "since step 5");
}

static void assert_stall_after(const char *leave, const char *come_back)
{
    daemon_start_service(RECENT_CONFIG "slow_step = off\nstall = off\n");
    struct process job = trainee_start("j");
    trainee_do(&job, WHOLE_STEPS);
    profctl(leave, "recent");
    puppet_do(&job, "span unseen; flush 1000");
    profctl(come_back, "recent");
    service_reconfigure(STALL_CONFIG);
    assert_stall("j", "since step 5");
}

Test(stalls, one_fires_after_recent_was_stopped_and_started)
{
    assert_stall_after("stop", "start");
}

Test(stalls, one_fires_after_recent_was_paused_and_resumed)
{
    assert_stall_after("pause", "resume");
}

Test(stalls, a_rank_that_never_gets_to_step_fires_but_not_one_whose_job_steps)
{
    daemon_start_service(RECENT_CONFIG "slow_step = off\nstall = off\n");
    start_rank("alone", 0, 1);
    start_rank("served", 0, 2);
    struct process trainer = start_rank("served", 1, 2);
    trainee_do(&trainer, "step 1; step_end");
    struct process stuck = start_rank("stuck", 1, 2);
    service_reconfigure(STALL_CONFIG);
    assert_stall("stuck", "rank 1 of 2 has made no step");
    daemon_stop();
    assert_text(triggers_fired(), "stall:stuck");
    puppet_finish(&stuck);
}

Test(stalls, jobs_that_hung_under_the_last_daemon_fire)
{
    daemon_start_service(RECENT_CONFIG "slow_step = off\n");
    struct process hung = trainee_start("hung");
    struct process frozen = trainee_start("frozen");
    trainee_do(&hung, WHOLE_STEPS);
    trainee_do(&frozen, WHOLE_STEPS);
    process_freeze(&frozen);
    daemon_kill();
    daemon_start_service(STALL_CONFIG);
    assert_stall("hung", "since step 5");
    assert_stall("frozen", "since step 5");
}
