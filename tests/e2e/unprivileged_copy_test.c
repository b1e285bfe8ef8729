/* A user outside the group gets their own events, and nothing of anyone else's. */
#include "tests/support/raw_client.h"
#include "tests/support/users.h"

#include <sched.h>
#include <sys/stat.h>

FOLDER_SUITE(unprivileged_copy);

#define SAMPLED_CONFIG                                                                             \
    "[daemon]\ngroup = nogroup\n[sampling]\nperiod = 20ms\n[disk]\nmin_free = 0\n"                 \
    "[triggers]\nafter = 10ms\nslow_step = off\n"

static struct process alice;
static struct process bob;

static void start_jobs(void)
{
    shared_daemon_start(SAMPLED_CONFIG);
    bob = trainee_start_as(BOB, "zqsecret");
    alice = trainee_start_as(ALICE, "alices");
    trainee_do(&bob, "everything zqsecret; end; step 1; begin shared; begin zqsecret-open");
    trainee_do(&alice, "everything alices; step 1; span shared; step 2; span two; step 3");
    wait_until(strcmp(query_in("recent", "SELECT count(DISTINCT ifnull(pid, 0)) FROM counters"
                                         " WHERE name = 'threads'"),
                      "3") == 0);
}

static const char *alices(const char *file)
{
    return format("%s/%s", home_of(ALICE), file);
}

static void assert_only_alices(const char *path)
{
    assert_nothing_of(BOB, "zqsecret", path);
    assert_query_in(path, "SELECT job FROM processes", "alices");
    assert_query_in(path, "SELECT count(*) FROM losses WHERE events IS NOT NULL", "0");
}

Test(unprivileged_copy, from_recent_has_all_of_their_own_and_no_more)
{
    start_jobs();
    trainee_do(&bob, "error zqsecret");
    assert_contains(profctl_as(ALICE, "save", "recent", "-o", "mine.db").errors, "only your own");
    const char *path = alices("mine.db");
    struct stat status;
    cr_assert(stat(path, &status) == 0 && status.st_uid == ALICE && !(status.st_mode & S_IRWXO));
    assert_only_alices(path);
    assert_query_in(path, "SELECT name, count(*) FROM spans GROUP BY 1",
                    "alices,2 hello,1 shared,1 two,1");
    assert_query_in(path, "SELECT count FROM op_stats WHERE name = 'hello'", "1");
    profctl_as(ALICE, "save", "recent", "--last", "1ms", "-o", "end.db");
    assert_only_alices(alices("end.db"));
    /* What is searched for is there to be found. */
    profctl("save", "recent", "-o", "all.db");
    assert_query_in("all.db",
                    "SELECT count(*) FROM processes JOIN modules USING (process_id)"
                    " WHERE path LIKE '%zqsecret%libprofd%' AND command LIKE '% zqsecret'"
                    " AND environment LIKE '%NOTE%zqsecret%'",
                    "1");
}

Test(unprivileged_copy, lacks_the_neighbours_that_the_service_names, SLOW)
{
    if (access("/proc/self/schedstat", R_OK) < 0)
        SKIP_TEST("the kernel does not count how long a thread waits for a CPU");
    shared_daemon_start(SAMPLED_CONFIG);
    cpu_set_t one = {0};
    CPU_SET((size_t)sched_getcpu(), &one);
    cr_assert_eq(sched_setaffinity(0, sizeof one, &one), 0);
    alice = trainee_start_as(ALICE, "alices");
    puppet_do(&alice, "burn");
    run_ok(WORDS("install", "-D", "/bin/sh", "tools/zqsecret"));
    process_start(WORDS("tools/zqsecret", "-c", "while :; do :; done"));
    wait_until(strcmp(query_in("recent", "SELECT count(*) > 0 FROM counters WHERE value > 0"
                                         " AND name GLOB 'neighbour zqsecret on CPUs *: cpu %'"),
                      "1") == 0);
    profctl_as(ALICE, "save", "recent", "-o", "mine.db");
    assert_nothing_of(BOB, "zqsecret", alices("mine.db"));
}

Test(unprivileged_copy, of_a_user_without_processes_is_empty)
{
    shared_daemon_start(SAMPLED_CONFIG);
    bob = trainee_start_as(BOB, "zqsecret");
    trainee_do(&bob, "everything zqsecret");
    profctl_as(ALICE, "save", "-o", "mine.db");
    assert_nothing_of(BOB, "zqsecret", alices("mine.db"));
    assert_query_in(alices("mine.db"), "SELECT count(*) FROM names", "0");
}

Test(unprivileged_copy, from_a_triggered_session_says_why_only_to_its_owner)
{
    start_jobs();
    trainee_do(&bob, "error zqsecret");
    const char *bobs = trigger_await("error", "zqsecret");
    trainee_do(&alice, "error mine");
    const char *own = trigger_await("error", "alices");
    profctl_as(ALICE, "save", bobs, "-o", "bobs.db");
    assert_only_alices(alices("bobs.db"));
    assert_query_in(alices("bobs.db"), "SELECT count(*) FROM meta WHERE key LIKE 'trigger%'", "0");
    profctl_as(ALICE, "save", own, "-o", "own.db");
    assert_only_alices(alices("own.db"));
    assert_json(profctl_json_as(ALICE, "show", own), "0.trigger", "\"error: mine\"");
    wait_until(strcmp(column_of(profctl_json_as(ALICE, "jobs"), "triggered"), own) == 0);
    assert_fails_as(ALICE, "no such session", "show", "trigger-none");
}

Test(unprivileged_copy, status_and_jobs_show_only_their_own)
{
    start_jobs();
    profctl("start", "zqsecret", "--job", "zqsecret");
    trainee_do(&bob, "error zqsecret");
    trigger_await("error", "zqsecret");
    trainee_do(&bob, "error again");
    unprivileged_begin(BOB);
    int refused = say_hello(99, 99);
    unprivileged_end();
    await_refusal(refused);
    for (const char *const *form = WORDS("table", "json", "prometheus"); *form; form++) {
        struct outcome status = profctl_as(ALICE, "status", "--format", *form);
        assert_lacks(status.output, "zqsecret");
        assert_lacks(status.output, "triggers: ");
        assert_text(status.errors, "");
    }
    assert_contains(profctl_as(ALICE, "status", "--format", "prometheus").output,
                    "\nprofd_refusals_total 0\n");
    json_t *rows = profctl_json_as(ALICE, "status");
    assert_text(column_of(rows, "processes"), "1");
    assert_text(column_of(rows, "events"), "null");
    assert_text(column_of(profctl_json_as(ALICE, "jobs"), "job"), "alices");
    assert_contains(profctl_as(BOB, "status").errors, "refused pid");
    assert_text(column_of(profctl_json("jobs"), "job"), "alices zqsecret");
}

Test(unprivileged_copy, one_users_triggers_do_not_use_up_anothers)
{
    shared_daemon_start(SHARED_CONFIG "max_per_hour = 1\n");
    for (enum user user = ALICE; user <= BOB; user++) {
        struct process job = trainee_start_as(user, "same");
        trainee_do(&job, "error oops");
        puppet_finish(&job);
    }
    wait_until(strcmp(triggers_fired(), "error:same error:same") == 0);
}

Test(unprivileged_copy, reading_commands_take_windows_and_steps)
{
    start_jobs();
    const char *names = "SELECT name FROM spans WHERE NOT open ORDER BY ts";
    assert_text(column_of(profctl_json_as(ALICE, "query", "--steps", "1", names), "name"),
                "shared");
    assert_text(column_of(profctl_json_as(ALICE, "query", "--steps", "2..", names), "name"), "two");
    assert_text(column_of(profctl_json_as(ALICE, "query", "--last", "1ms", names), "name"), "");
    assert_fails_as(ALICE, "step", "query", "--steps", "77", names);
    const char *then = time_in("recent", "SELECT ts FROM spans WHERE name = 'two'");
    assert_text(column_of(profctl_json_as(ALICE, "stacks", "--at", then), "name"), "two alices");
    assert_text(column_of(profctl_json_as(ALICE, "stacks"), "name"), "alices");
    wait_until(strstr(column_of(profctl_json_as(ALICE, "stacks"), "state"), "blocked"));
    assert_lacks(profctl_as(ALICE, "stats").output, "zqsecret");
    struct outcome other = run(PROFCTL_AS(ALICE, "show", "--pid", format("%d", bob.pid)));
    cr_assert_eq(other.status, 1);
    assert_lacks(other.errors, "zqsecret");
    profctl_as(ALICE, "export", "recent", "--last", "5m", "-o", "trace.json");
    cr_assert_eq(trace_count(trace_load(alices("trace.json")), "X", "shared"), 1);
    assert_lacks(read_file(alices("trace.json"), NULL), "zqsecret");
    assert_text(run_ok(WORDS("ls", "-A", home_of(ALICE))).output, "trace.json\n");
}

Test(unprivileged_copy, stacks_shows_their_frozen_job)
{
    shared_daemon_start(SHARED_CONFIG);
    alice = trainee_start_as(ALICE, "alices");
    trainee_do(&alice, "step 3; begin stuck");
    process_freeze(&alice);
    json_t *rows = profctl_json_as(ALICE, "stacks");
    assert_text(column_of(rows, "name"), "stuck");
    assert_text(column_of(rows, "step"), "3");
    trainee_kill(&alice, SIGKILL);
}

Test(unprivileged_copy, stacks_shows_their_dead_processes_and_earlier_exceptions)
{
    start_jobs();
    struct process dead = trainee_start_as(ALICE, "gone");
    trainee_do(&dead, "step 5; begin fatal; raise LastWords");
    trainee_do(&alice, "raise Earlier");
    trainee_do(&bob, "raise zqsecret");
    const char *pid = format("%d", dead.pid);
    const char *bobs = format("%d", bob.pid);
    trainee_kill(&dead, SIGKILL);
    trainee_kill(&bob, SIGKILL);
    wait_until(strcmp(query_in("recent", "SELECT count(end_ts) FROM processes"), "2") == 0);
    struct outcome now = profctl_as(ALICE, "stacks");
    assert_contains(now.errors, format("pid %s failed", pid));
    assert_lacks(now.errors, format("pid %s ", bobs));
    assert_contains(now.output, "Earlier");
    assert_lacks(now.output, "fatal");
    assert_contains(profctl_as(ALICE, "stacks", "--at", "-1us").output, "Earlier");
    const char *expected = profctl("stacks", "recent", "--pid", pid).output;
    assert_contains(expected, "fatal");
    assert_contains(expected, "LastWords");
    assert_text(profctl_as(ALICE, "stacks", "--pid", pid).output, expected);
    assert_text(profctl_as(ALICE, "stacks", "--job", "gone").output, expected);
    struct outcome other = run(PROFCTL_AS(ALICE, "stacks", "--pid", bobs));
    cr_assert_eq(other.status, 1);
    assert_lacks(other.errors, "zqsecret");
}

/* ---- Without profctl ---- */

static int connect_as(enum user user)
{
    unprivileged_begin(user);
    int link = controller_connect();
    unprivileged_end();
    return link;
}

#define assert_outcome(expected, ...)                                                              \
    do {                                                                                           \
        const Profd__Reply *reply = request(__VA_ARGS__);                                          \
        cr_assert_eq(reply->outcome, PROFD__OUTCOME__##expected, "outcome %d: %s", reply->outcome, \
                     reply->error);                                                                \
    } while (0)

Test(unprivileged_copy, asking_for_the_processes_of_others_gives_their_own)
{
    start_jobs();
    int link = connect_as(ALICE);
    Profd__Save save = PROFD__SAVE__INIT;
    save.process_ids = (int64_t[]){0, 1, 2, 3};
    save.n_process_ids = 4;
    assert_outcome(DONE, link, PROFD__COMMAND__SAVE, "recent", &save);
    assert_outcome(FAILED, connect_as(BOB), PROFD__COMMAND__FETCH, "recent", NULL);
    AUTO_BUFFER file = {0};
    for (ProtobufCBinaryData piece;
         (piece = request(link, PROFD__COMMAND__FETCH, "", NULL)->data).len > 0;)
        buffer_append(&file, piece.data, piece.len);
    write_file("fetched.db", file.data, file.size);
    assert_only_alices("fetched.db");
    assert_outcome(FAILED, link, PROFD__COMMAND__FETCH, "", NULL);
    wait_until(count_files("sessions/.saving*") == 0);
}

Test(unprivileged_copy, other_commands_names_and_paths_are_refused)
{
    shared_daemon_start(SHARED_CONFIG);
    profctl("start", "s");
    int link = connect_as(ALICE);
    for (Profd__Command command = PROFD__COMMAND__START; command <= PROFD__COMMAND__REMOVE;
         command++)
        assert_outcome(NOT_ALLOWED, link, command, "recent", NULL);
    Profd__Save save = PROFD__SAVE__INIT;
    for (const char *const *source = WORDS("s", "", "../sessions/s", "./recent", "recent.db");
         *source; source++)
        assert_outcome(NOT_ALLOWED, link, PROFD__COMMAND__SAVE, *source, &save);
    assert_outcome(FAILED, link, PROFD__COMMAND__SAVE, "trigger-/../s", &save);
    assert_outcome(FAILED, link, PROFD__COMMAND__SAVE, "recent", NULL);
    assert_outcome(FAILED, link, PROFD__COMMAND__FETCH, "recent", NULL);
    save.name = "mine";
    assert_outcome(NOT_ALLOWED, link, PROFD__COMMAND__SAVE, "recent", &save);
    cr_assert_eq(count_files("sessions/*.db"), 2);
}

Test(unprivileged_copy, times_at_their_limits_do_no_harm)
{
    start_jobs();
    int link = connect_as(ALICE);
    Profd__Time time = PROFD__TIME__INIT;
    Profd__Save save = PROFD__SAVE__INIT;
    save.from = save.to = &time;
    for (int round = 0; round / 2 <= PROFD__TIME_BASE__STORED; round++) {
        time.origin = round / 2;
        time.nanoseconds = time.shift = round % 2 ? INT64_MAX : INT64_MIN;
        assert_outcome(DONE, link, PROFD__COMMAND__SAVE, "recent", &save);
    }
}

Test(unprivileged_copy, one_that_is_abandoned_or_fetched_too_soon_leaves_nothing)
{
    start_jobs();
    trainee_do(&alice, "error mine");
    const char *source = trigger_await("error", "alices");
    Profd__Save save = PROFD__SAVE__INIT;
    int links[] = {connect_as(ALICE), connect_as(ALICE), connect_as(ALICE)};
    wait_until(strstr(profctl("jobs").output, source) && count_files("sessions/.saving*") == 0);
    struct process holder = session_lock(source);
    request_send(links[0], PROFD__COMMAND__SAVE, source, &save);
    request_send(links[1], PROFD__COMMAND__SAVE, source, &save);
    wait_until(count_files("sessions/.saving*") == 2);
    request_send(links[2], PROFD__COMMAND__SAVE, source, &save);
    close(links[0]);
    request_send(links[1], PROFD__COMMAND__FETCH, "", NULL);
    assert_contains(await_refusal(links[1]), "out of turn");
    process_finish(&holder);
    assert_text(await(links[2], PROFD__FROM_DAEMON__MESSAGE_REPLY)->reply->error, "");
    wait_until(count_files("sessions/.saving*") == 1);
    close(links[2]);
    wait_until(count_files("sessions/.saving*") == 0);
}

static int hello_as(enum user user)
{
    unprivileged_begin(user);
    int link = say_hello(PROTOCOL_OLDEST_VERSION, PROTOCOL_NEWEST_VERSION);
    unprivileged_end();
    return link;
}

Test(unprivileged_copy, another_users_stream_id_is_refused_also_after_a_restart)
{
    shared_daemon_start(SHARED_CONFIG);
    int link = hello_as(BOB);
    send_batch(link, 1, 0);
    await(link, PROFD__FROM_DAEMON__MESSAGE_ACK);
    assert_contains(await_refusal(hello_as(ALICE)), "another process's");
    daemon_kill();
    shared_daemon_restart();
    link = hello_as(ALICE);
    send_batch(link, 2, 0);
    assert_contains(await_refusal(link), "another process's");
    wait_until(json_array_size(profctl_json("jobs")) == 0);
    link = hello_as(BOB);
    send_batch(link, 2, 0);
    await(link, PROFD__FROM_DAEMON__MESSAGE_ACK);
    say_goodbye(link);
    assert_query_in("recent",
                    "SELECT uid, count(*) FROM spans JOIN processes USING (process_id) GROUP BY 1",
                    format("%d,2", BOB));
}
