/* Copies that are asked for at once wait their turn, and none fails for it. */
#include "tests/support/raw_client.h"
#include "tests/support/users.h"

#include <poll.h>

FOLDER_SUITE(save_queue);

static void finish_all(struct process *commands, size_t count)
{
    for (size_t index = 0; index < count; index++) {
        struct outcome outcome = process_finish(&commands[index]);
        cr_expect_eq(outcome.status, 0, "%zu: %s", index, outcome.errors);
    }
}

Test(save_queue, many_exports_of_unprivileged_users_and_members_all_succeed)
{
    shared_daemon_start(SHARED_CONFIG);
    static const enum user users[] = {ALICE, BOB, PRIMARY_MEMBER};
    struct process jobs[COUNT_OF(users)];
    for (size_t index = 0; index < COUNT_OF(users); index++) {
        jobs[index] = trainee_start_as(users[index], format("job%zu", index));
        trainee_do(&jobs[index], "span mine");
    }
    /* Each flush then waits for it, so that all are under way at once. */
    process_freeze(&jobs[0]);
    const size_t count = 12 * COUNT_OF(users);
    AUTO_FREE struct process *exports = calloc(count, sizeof *exports);
    REQUIRE(exports);
    for (size_t index = 0; index < count; index++)
        exports[index] = process_start(PROFCTL_AS(users[index % COUNT_OF(users)], "export",
                                                  "recent", "-o", format("%zu.json", index)));
    finish_all(exports, count);
    for (size_t index = 0; index < count; index++) {
        enum user user = users[index % COUNT_OF(users)];
        json_t *trace = trace_parse(format("%s/%zu.json", home_of(user), index));
        cr_assert_eq(trace_count(trace, "X", "mine"), user == PRIMARY_MEMBER ? 3 : 1);
    }
    wait_until(count_files("sessions/.saving*") == 0);
    trainee_kill(&jobs[0], SIGKILL);
}

Test(save_queue, more_named_saves_than_the_daemon_makes_at_once_all_succeed)
{
    daemon_start_service(RECENT_CONFIG);
    struct process job = trainee_start("job");
    trainee_do(&job, "span mine");
    process_freeze(&job);
    Profd__Save save = PROFD__SAVE__INIT;
    int links[70];
    for (size_t index = 0; index < COUNT_OF(links); index++) {
        links[index] = controller_connect();
        save.name = (char *)format("s%zu", index);
        request_send(links[index], PROFD__COMMAND__SAVE, "recent", &save);
    }
    for (size_t index = 0; index < COUNT_OF(links); index++)
        assert_text(await(links[index], PROFD__FROM_DAEMON__MESSAGE_REPLY)->reply->error, "");
    assert_query_in("s69", "SELECT count(*) FROM spans WHERE name = 'mine'", "1");
    trainee_kill(&job, SIGKILL);
}

static int ask_as(enum user user)
{
    unprivileged_begin(user);
    int link = controller_connect();
    unprivileged_end();
    Profd__Save save = PROFD__SAVE__INIT;
    request_send(link, PROFD__COMMAND__SAVE, "recent", &save);
    return link;
}

static const Profd__Reply *reply_of(int link)
{
    return await(link, PROFD__FROM_DAEMON__MESSAGE_REPLY)->reply;
}

static size_t count_answered(const int *links, size_t count)
{
    size_t answered = 0;
    for (size_t index = 0; index < count; index++)
        answered += poll(&(struct pollfd){links[index], POLLIN}, 1, 0) > 0;
    return answered;
}

Test(save_queue, an_unprivileged_user_who_never_fetches_holds_up_no_other_and_no_trigger)
{
    shared_daemon_start(SHARED_CONFIG);
    struct process job = trainee_start_as(BOB, "bobs");
    int links[20];
    for (size_t index = 0; index < COUNT_OF(links); index++)
        links[index] = ask_as(ALICE);
    wait_until(count_answered(links, COUNT_OF(links)) == 2);
    profctl_as(BOB, "export", "recent", "-o", "trace.json");
    trainee_do(&job, "error oops");
    trigger_await("error", "bobs");
    wait_until(count_files("sessions/.saving*") == 2);
    cr_assert_eq(count_answered(links, COUNT_OF(links)), 2);
    for (size_t index = 0; index < COUNT_OF(links); index++) {
        if (count_answered(&links[index], 1) > 0) {
            close(links[index]);
            links[index] = -1;
            break;
        }
    }
    wait_until(count_answered(links, COUNT_OF(links)) == 2);
    /* The daemon reads its connections in no set order. */
    const int *waiting = links;
    while (*waiting < 0 || count_answered(waiting, 1) > 0)
        waiting++;
    daemon_stop();
    assert_contains(reply_of(*waiting)->error, "is stopping");
    cr_assert_eq(count_files("sessions/.saving*"), 0);
}

Test(save_queue, a_copy_that_needs_most_of_the_room_has_it_alone)
{
    shared_daemon_start("[daemon]\ngroup = nogroup\n[sampling]\nperiod = 0\n"
                        "[disk]\nmin_free = 0\nmax_size = 64M\n");
    struct process job = trainee_start_as(ALICE, "alices");
    trainee_do(&job, "span mine; noise 600000");
    profctl("stop", "recent");
    int64_t used = strtoll(run_ok(WORDS("du", "-sb", "sessions")).output, NULL, 10);
    service_reconfigure(format("[daemon]\ngroup = nogroup\n[recent]\nenabled = no\n"
                               "[disk]\nmin_free = 0\nmax_size = %" PRId64 "K\n",
                               used * 5 / 2 / 1024));
    struct process exports[3];
    for (size_t index = 0; index < COUNT_OF(exports); index++)
        exports[index] = process_start(PROFCTL_AS(ALICE, "show", "recent"));
    finish_all(exports, COUNT_OF(exports));
}
