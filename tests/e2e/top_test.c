/* `top` for an unprivileged user of the service. tests/verdicts/test_top.py has the rest. */
#include "tests/support/users.h"

FOLDER_SUITE(top);

Test(top, an_unprivileged_user_watches_only_their_own_processes)
{
    shared_daemon_start(SHARED_CONFIG);
    struct process bob = trainee_start_as(BOB, "bobs");
    struct process alice = trainee_start_as(ALICE, "alices");
    trainee_do(&bob, "step 1; begin secret");
    trainee_do(&alice, "step 7; begin waiting");
    json_t *rows = profctl_json_as(ALICE, "top", "--count", "2", "--interval", "100ms");
    cr_assert_eq(json_array_size(rows), 2);
    assert_json(rows, "1.step", "7");
    cr_assert_str_eq(json_string_value(json_at(rows, "1.span")), "waiting");
    cr_assert_str_eq(json_string_value(json_at(rows, "1.state")), "running");
    const char *frame = profctl_as(ALICE, "top").output;
    assert_contains(frame, "recent: recording");
    cr_assert_null(strstr(frame, "secret"));
}

Test(top, an_unprivileged_user_sees_their_job_stall_between_steps)
{
    shared_daemon_start(SHARED_CONFIG);
    struct process alice = trainee_start_as(ALICE, "alices");
    trainee_do(&alice, "step 1; step 2; step 3; step 4; step_end");
    wait_until(strstr(profctl_as(ALICE, "top").output, "1 stuck"));
}
