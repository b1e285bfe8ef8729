/* `profctl stacks`: what each thread is inside, now or at a given time. */
#include "tests/support/service.h"

SERVICE_SUITE(stacks);

#define names_in(...) column_of(profctl_json("stacks", __VA_ARGS__), "name")
#define EDGE(edge, name) time_in("recent", "SELECT " edge " FROM spans WHERE name = '" name "'")

Test(stacks, now_has_each_threads_open_spans_outermost_first)
{
    struct process job = trainee_start("j");
    cr_assert_null(strstr(profctl("stacks").output, "start_unknown"));
    puppet_do(&job, "step 4; begin outer; nap 30; span done; begin inner; thread loader;"
                    " thread saver");
    json_t *rows = profctl_json("stacks");
    assert_text(column_of(rows, "name"), "outer inner loader saver");
    assert_text(column_of(rows, "depth"), "0 1 0 0");
    assert_text(column_of(rows, "thread"), "trainee trainee loader saver");
    assert_text(column_of(rows, "step"), "4 4 4 4");
    assert_text(column_of(rows, "start_unknown"), "false false false false");
    assert_json(rows, "1.tid", format("%d", job.pid));
    cr_assert_geq(json_integer_value(json_at(rows, "0.dur")) -
                      json_integer_value(json_at(rows, "1.dur")),
                  30 * MILLISECOND);
    puppet_do(&job, "end");
    assert_text(names_in("recent"), "outer loader saver");
}

Test(stacks, at_is_exact_to_the_nanosecond)
{
    struct process job = trainee_start("j");
    puppet_do(&job, "step 1; begin outer; begin then; nap 2; end; nap 1; step 2; begin now");
    assert_text(names_in("--at", EDGE("ts - 1", "then")), "outer");
    assert_text(names_in("--at", EDGE("ts", "then")), "outer then");
    assert_text(names_in("--around", EDGE("ts + dur - 1", "then")), "outer then");
    assert_text(names_in("--at", EDGE("ts + dur", "then")), "outer");
    assert_text(names_in("--steps", "1"), "outer");
    json_t *rows = profctl_json("stacks", "--at", EDGE("ts + 1000", "then"));
    assert_json(rows, "1.dur", "1000");
    assert_json(rows, "1.step", "1");
    assert_fails(2, "either", "stacks", "--at", "-1s", "--last", "1s");
    assert_fails(2, "not a time", "stacks", "--at", "noon");
}

Test(stacks, a_frozen_process_is_shown_as_it_was_last_heard_from)
{
    struct process job = trainee_start("j");
    trainee_do(&job, "step 3; begin stuck");
    process_freeze(&job);
    struct outcome outcome = profctl("stacks", "--format", "json");
    assert_text(column_of(json_parse(outcome.output), "name"), "stuck");
    assert_text(column_of(json_parse(outcome.output), "step"), "3");
    assert_contains(outcome.errors, format("pid %d (trainee) did not answer", job.pid));
    wait_until(strstr(profctl("stacks").errors, "when it was last heard from"));
    trainee_kill(&job, SIGKILL);
}

Test(stacks, a_dead_process_is_shown_in_its_time_and_once_the_session_has_stopped)
{
    struct process dead = trainee_start("dead");
    struct process live = trainee_start("live");
    puppet_do(&dead, "step 9; begin fatal; nap 1");
    puppet_do(&live, "begin waiting");
    trainee_kill(&dead, SIGKILL);
    assert_text(names_in("recent"), "waiting");
    assert_text(names_in("--at", EDGE("ts", "fatal")), "fatal");
    profctl("stop", "recent");
    assert_text(names_in("recent"), "fatal waiting");
    assert_text(column_of(profctl_json("stacks"), "step"), "9 null");
    assert_text(names_in("--job", "live"), "waiting");
}

Test(stacks, a_span_from_before_the_recording_is_marked)
{
    profctl("stop", "recent");
    struct process job = puppet_start();
    puppet_do(&job, "span first; flush 60000");
    wait_until(json_array_size(profctl_json("jobs")) == 1);
    puppet_do(&job, "flush 60000; begin old");
    profctl("start", "s");
    puppet_do(&job, "begin new");
    json_t *rows = profctl_json("stacks");
    assert_text(column_of(rows, "name"), "old new");
    assert_text(column_of(rows, "start_unknown"), "true false");
}

Test(stacks, each_format_has_the_names_and_arguments)
{
    struct process job = puppet_start();
    puppet_do(&job, "begin outer; arg size 3; begin =in\033[2Jner");
    const char *table = profctl("stacks").output;
    assert_contains(table, "{\"size\":3}");
    assert_lacks(table, "\033");
    const char *outer = strstr(table, "outer");
    const char *inner = strstr(table, "=in");
    REQUIRE(outer && inner);
    cr_assert_eq(inner - (char *)memrchr(table, '\n', inner - table),
                 outer - (char *)memrchr(table, '\n', outer - table) + 2, "%s", table);
    const char *csv = profctl("stacks", "--format", "csv").output;
    assert_contains(csv, "pid,rank,process,tid,thread,step,depth,name,category,dur,start_unknown");
    assert_contains(csv, ",1,'=in");
    assert_text(names_in("recent"), "outer =in\033[2Jner");
}
