/* libprofd never harms the job, whatever the daemon or the program does. */
#include "tests/support/trace.h"

#include <errno.h>

DAEMON_SUITE(harmless);

Test(harmless, without_a_daemon_it_is_silent_and_flush_says_so)
{
    daemon_stop();
    struct process puppet = puppet_start();
    cr_assert_eq(puppet_do(&puppet, "burst 100000; end; counter c 1; flush 60000"), -ENOTCONN);
    puppet_finish(&puppet);
}

Test(harmless, it_connects_when_a_daemon_appears_and_shows_where_it_is)
{
    daemon_stop();
    struct process puppet = puppet_start();
    puppet_do(&puppet, "step 41; begin epoch; span gone; text stuck");
    daemon_start();
    wait_until(strstr(profctl("jobs").output, "puppet"));
    profctl("start", "s");
    assert_query("SELECT name, depth, open, start_unknown, step FROM spans ORDER BY ts",
                 "epoch,0,1,1,41 stuck,1,1,1,41");
    const char *ids = query_in("s", "SELECT id FROM spans ORDER BY ts");
    puppet_do(&puppet, "end; span next");
    assert_query("SELECT name, depth, open, start_unknown FROM spans ORDER BY ts",
                 "epoch,0,1,1 stuck,1,0,1 next,1,0,0");
    assert_query("SELECT id FROM spans WHERE start_unknown ORDER BY ts", ids);
    puppet_finish(&puppet);
}

Test(harmless, a_stopped_daemon_costs_events_that_are_counted_exactly)
{
    setenv("PROFD_QUEUE_SIZE", "8M", 1);
    profctl("start", "s");
    struct process puppet = puppet_start();
    puppet_do(&puppet, "begin around; flush 60000");
    process_freeze(&daemon_process);
    cr_assert_eq(puppet_do(&puppet, "burst 1500000; begin late; flush 10"), -ETIMEDOUT);
    kill(daemon_process.pid, SIGCONT);
    cr_assert_eq(puppet_do(&puppet, "flush 60000"), 0);
    puppet_do(&puppet, "span within; end; end; span after");
    puppet_finish(&puppet);
    assert_contains(profctl("stop").errors, "missing (ring_full)");
    int64_t lost = query_int("SELECT sum(events) FROM losses WHERE reason = 'ring_full'");
    cr_assert_gt(lost, 0);
    cr_assert_eq(query_int("SELECT count(*) FROM spans") + lost, 3000004);
    assert_query("SELECT DISTINCT name, depth, open FROM spans ORDER BY 1",
                 "after,0,0 around,0,0 inner,2,0 late,1,0 outer,1,0 within,2,0");
}

Test(harmless, a_program_may_exit_while_the_daemon_is_stopped_and_lose_nothing)
{
    profctl("start", "s");
    process_freeze(&daemon_process);
    run_ok(WORDS(PROGRAM("scenarios"), "brief"));
    kill(daemon_process.pid, SIGCONT);
    assert_query("SELECT count(*), (SELECT count(*) FROM losses) FROM spans", "101,0");
}

Test(harmless, a_flood_is_stored_or_counted_and_stays_balanced)
{
    setenv("PROFD_RING_SIZE", "512K", 1);
    struct outcome outcome = record_scenario("flood", "150000");
    assert_query("SELECT (SELECT count(*) FROM spans) + (SELECT count(*) FROM instants)"
                 " + (SELECT total(events) FROM losses)",
                 "1800004.0");
    assert_query("SELECT DISTINCT name, depth, open FROM spans ORDER BY 2",
                 "thread,0,0 outer,1,0 inner,2,0");
    cr_assert(IS_SANITIZED || strtol(outcome.output, NULL, 10) < (4 + 32) * 1024, "%s",
              outcome.output);
}

Test(harmless, blocking_loses_nothing)
{
    setenv("PROFD_BLOCK", "1", 1);
    record_scenario("flood", "150000");
    assert_query("SELECT (SELECT count(*) FROM spans), (SELECT count(*) FROM instants),"
                 " (SELECT count(*) FROM losses)",
                 "1200004,600000,0");
}

Test(harmless, blocking_ends_when_the_daemon_dies)
{
    setenv("PROFD_BLOCK", "1", 1);
    setenv("PROFD_QUEUE_SIZE", "8M", 1);
    profctl("start", "s");
    struct process puppet = puppet_start();
    puppet_do(&puppet, "flush 60000");
    daemon_kill();
    cr_assert_eq(puppet_do(&puppet, "burst 1000000; flush 0"), -ENOTCONN);
    puppet_finish(&puppet);
}

Test(harmless, a_brief_program_is_recorded_whole_however_it_ends)
{
    static const char *const endings[][2] = {
        {"return", "exit"}, {"_exit", "exit"}, {"kill", "abrupt"}};
    for (size_t index = 0; index < 3 * COUNT_OF(endings); index++) {
        const char *const *ending = endings[index % COUNT_OF(endings)];
        run(PROFCTL("run", "-s", "s", PROGRAM("scenarios"), "brief", ending[0]));
        assert_query("SELECT name, count(*), sum(open) FROM spans GROUP BY 1",
                     "finished,100,0 unfinished,1,1");
        assert_query(
            "SELECT end_reason, (SELECT count(*) FROM losses),"
            " (SELECT count(*) FROM modules WHERE path LIKE '%/libprofd.so.1') FROM processes",
            format("%s,0,1", ending[1]));
        profctl("rm", "s");
    }
}

static void check_workers(const char *mode)
{
    record_scenario("workers", mode);
    assert_query("SELECT name, count(*), count(DISTINCT pid), sum(open), max(depth) FROM spans"
                 " WHERE name != 'background' GROUP BY 1",
                 "forking,20,1,0,0 named in the child,20,20,0,1 work,20,20,0,0");
    assert_query("SELECT count(*), sum(ppid = (SELECT pid FROM processes WHERE process_id = 1))"
                 " FROM processes",
                 "21,20");
    assert_query("SELECT count(*) FROM losses", "0");
}

Test(harmless, forked_workers_are_processes_of_their_own)
{
#ifdef RUNS_THREAD_SANITIZER
    SKIP_TEST("ThreadSanitizer cannot start a thread in the child of a threaded process");
#endif
    check_workers("alone");
    profctl("rm", "s");
    check_workers("threaded");
}

Test(harmless, an_exec_ends_one_process_and_starts_another)
{
    profctl("start", "s");
    struct process program = process_start(WORDS(PROGRAM("scenarios"), "replace_self"));
    process_read_line(&program);
    assert_query("SELECT s.name, end_reason, s.pid FROM spans s JOIN processes USING (process_id)"
                 " ORDER BY ts",
                 format("before exec,exec,%d after exec,,%d", program.pid, program.pid));
    json_t *trace = trace_export_all();
    cr_assert_str_neq(json_text_at(trace_find(trace, "X", "before exec", 0), "pid"),
                      json_text_at(trace_find(trace, "X", "after exec", 0), "pid"));
    assert_json(trace, "profd.missing", "[]");
    cr_assert_eq(process_finish(&program).status, 0);
}

Test(harmless, exit_with_threads_still_running_is_clean)
{
    cr_assert_str_eq(record_scenario("busy").output, "running\n");
    assert_query("SELECT end_reason, (SELECT count(*) FROM losses) FROM processes", "exit,0");
    assert_query("SELECT open FROM spans WHERE name = 'main'", "0");
    trace_export_all();
}

Test(harmless, the_process_ends_with_its_last_own_thread)
{
#ifdef RUNS_THREAD_SANITIZER
    SKIP_TEST("ThreadSanitizer's own thread keeps the process alive");
#endif
    record_scenario("main_leaves_first");
    assert_query("SELECT name FROM spans ORDER BY ts", "main in a thread");
}

Test(harmless, threads_have_names_and_lifetimes_of_their_own)
{
    record_scenario("threads");
    assert_query("SELECT t.name, s.name, open, start_ts <= ts AND ts + dur <= end_ts"
                 " FROM spans s JOIN threads t USING (thread_id) ORDER BY ts",
                 "scenarios,main,0,1 named late,in a thread,0,1 scenarios,left open,1,1"
                 " third,in a thread,0,1");
}

Test(harmless, a_hundred_thousand_short_threads_cost_bounded_memory)
{
    const char *count = IS_SANITIZED ? "5000" : "100000";
    setenv("PROFD_BLOCK", "1", 1);
    /* How much of the queue and of a frame is touched depends on how far the daemon lags. */
    setenv("PROFD_QUEUE_SIZE", "8M", 1);
    char *rest = NULL;
    long early_kib = strtol(record_scenario("short_threads", count).output, &rest, 10);
    long late_kib = strtol(rest, NULL, 10);
    cr_assert(IS_SANITIZED || (late_kib < early_kib + (8 + 4) * 1024 && late_kib < 33 * 1024),
              "%ld KiB, then %ld KiB", early_kib, late_kib);
    assert_query("SELECT count(*), count(DISTINCT thread_id) FROM spans",
                 format("%s,%s", count, count));
}

Test(harmless, closing_every_descriptor_loses_nothing)
{
#ifdef RUNS_THREAD_SANITIZER
    SKIP_TEST("closing descriptors under another thread is the race that this test is about");
#endif
    profctl("start", "s");
    struct process puppet = puppet_start();
    puppet_do(&puppet, "begin across; span before; flush 60000; close_all; span after; end");
    assert_query("SELECT name, open FROM spans ORDER BY ts", "across,0 before,0 after,0");
    puppet_do(&puppet, "close_all; span last");
    puppet_finish(&puppet);
    assert_query(
        "SELECT count(*), count(DISTINCT process_id), (SELECT count(*) FROM losses) FROM spans",
        "4,1,0");
}

Test(harmless, files_opened_under_its_old_numbers_are_left_alone)
{
#ifdef RUNS_THREAD_SANITIZER
    SKIP_TEST("replacing descriptors under another thread is the race that this test is about");
#endif
    record_scenario("reuse_descriptors");
    assert_query("SELECT name, open FROM spans ORDER BY ts", "across,0 in a thread,0");
    assert_query("SELECT count(*) FROM losses", "0");
}

Test(harmless, a_small_file_size_limit_does_not_kill_the_job)
{
    record_scenario("small_file_limit");
    assert_query("SELECT count(*), (SELECT count(*) FROM losses) FROM spans", "101,0");
    profctl("rm", "s");
    assert_contains(record_scenario("small_file_limit", "_exit").errors, "missing (not_salvaged)");
}

Test(harmless, stacks_that_fill_more_than_a_batch_are_sent_and_salvaged)
{
    record_scenario("deep_crowd");
    assert_query("SELECT count(*), sum(open), (SELECT count(*) FROM losses) FROM spans",
                 "54000,54000,0");
}

Test(harmless, salvage_keeps_the_order_between_hundreds_of_threads)
{
    record_scenario("wide_crowd");
    assert_query("SELECT kind, (SELECT open FROM async_spans), (SELECT count(*) FROM losses)"
                 " FROM allocations ORDER BY ts",
                 "alloc,0,0 free,0,0");
    assert_query("SELECT count(*) FROM spans WHERE name = 'standing by'", "300");
}

Test(harmless, exit_from_a_signal_handler_inside_malloc_does_not_hang)
{
    if (IS_SANITIZED)
        SKIP_TEST("a sanitizer's own exit handlers need its malloc's lock");
    profctl("start", "s");
    for (int round = 0; round < 20; round++)
        run_ok(WORDS(PROGRAM("scenarios"), "exit_from_handler"));
    assert_query("SELECT end_reason, count(*) FROM processes GROUP BY 1", "exit,20");
}

Test(harmless, a_fork_under_the_loader_s_lock_does_not_hang)
{
    record_scenario("fork_inside_loader");
    assert_query("SELECT name, open FROM spans", "main,0");
}

Test(harmless, a_child_may_free_what_its_parent_allocated)
{
#ifdef RUNS_THREAD_SANITIZER
    SKIP_TEST("ThreadSanitizer cannot start a thread in the child of a threaded process");
#endif
    record_scenario("free_inherited");
    assert_query(
        "SELECT kind, (SELECT count(*) FROM errors) FROM allocations ORDER BY process_id, ts",
        "alloc,0 free,0 untracked_free,0");
}

Test(harmless, its_thread_takes_no_signal)
{
    record_scenario("blocked_signal");
    assert_query("SELECT open FROM spans", "0");
}

Test(harmless, unloaded_shared_and_static_copies_live_on_as_one_process)
{
    profctl("start", "s");
    struct process host = process_start(
        WORDS(PROGRAM("plugin_host"), PROGRAM("shared_plugin.so"), PROGRAM("static_plugin.so")));
    cr_assert_str_eq(process_read_line(&host), "unloaded");
    cr_assert_str_empty(profctl("query", "-s", "s", "SELECT 1").errors);
    assert_query("SELECT name, count(*) FROM spans GROUP BY 1",
                 "shared_plugin.so,2 static_plugin.so,2");
    assert_query("SELECT count(*), (SELECT count(*) FROM sources) FROM processes", "1,2");
    cr_assert_eq(process_finish(&host).status, 0);
}

Test(harmless, the_whole_interface_links_statically)
{
    cr_assert_str_eq(profctl("run", "-s", "s", PROGRAM("static_user")).output, "2 0\n");
    assert_json(trace_export_all(), "profd.counts",
                "{\"spans\":4,\"instants\":1,\"counter_samples\":3,\"async_spans\":1,\"flows\":1}");
}

Test(harmless, it_can_be_compiled_out_or_switched_off)
{
    cr_assert_str_eq(profctl("run", "-s", "s", PROGRAM("disabled")).output, "2 1\n");
    cr_assert_null(strstr(run_ok(WORDS("nm", PROGRAM("disabled"))).output, "profd_"));
    setenv("PROFD_DISABLE", "1", 1);
    struct outcome outcome = profctl("run", "-s", "off", PROGRAM("static_user"));
    cr_assert_str_eq(outcome.output, "2 1\n");
    assert_contains(outcome.errors, "no process sent events");
}

Test(harmless, it_works_from_cplusplus)
{
    profctl("run", "-s", "s", PROGRAM("cplusplus"));
    assert_query("SELECT name, depth, open FROM spans ORDER BY ts",
                 "constructor,0,0 main,0,0 thrower,1,0 handler,1,0 lambda,0,0 destructor,0,0");
}
