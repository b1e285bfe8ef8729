/* What expires from a rolling session, what stays, and what the outline has. */
#include "tests/support/simulation.h"
#include "tests/support/trace.h"

SIMULATION_SUITE(rolling_expiry);

static int64_t serial;
static int64_t old_start;

static void one_span(void)
{
    emit_span("work", 1000);
}

static void start_keeping(int64_t keep, int64_t outline, int64_t tick)
{
    simulation_start((struct retention){true, keep, 0, outline}, tick);
}

#define export_simulated(...)                                                                      \
    (profctl("export", SIMULATED, "-o", "trace.json", __VA_ARGS__), trace_load("trace.json"))

/* ---- What goes ---- */

static void passing_things(void)
{
    emit_span(format("name %" PRId64, ++serial), 1000);
    emit_point(PROFD__POINT_KIND__INSTANT, format("instant %" PRId64, serial), 0, 0);
    emit_point(PROFD__POINT_KIND__STEP, NULL, 0, serial);
    emit_on_thread(serial + 1, true);
    emit_span(format("long %" PRId64, serial), SECOND);
    emit_error("failed");
}

static void passing_process(void)
{
    one_span();
    emit_counter("level", 1);
    emit_point(PROFD__POINT_KIND__ALLOC, "heap", 16, 100);
    emit_point(PROFD__POINT_KIND__STEP, NULL, 0, 1);
    emit_on_thread(2, false);
    emit_begin("unfinished");
}

Test(rolling_expiry, names_threads_processes_and_statistics_go_with_their_events)
{
    start_keeping(MINUTE, 10 * MINUTE, 5 * SECOND);
    for (int count = 0; count < 50; count++) {
        simulation_brief_process(passing_process);
        simulation_tick(passing_things);
    }
    simulation_check();
    simulation_run(20 * MINUTE, one_span);
    simulation_check();
    assert_simulated("SELECT name FROM names", "work");
    assert_simulated("SELECT (SELECT count(*) FROM threads), (SELECT count(*) FROM processes),"
                     " (SELECT count(*) FROM modules), (SELECT count(*) FROM sources),"
                     " (SELECT count(*) FROM errors), (SELECT count(*) FROM counter_marks),"
                     " (SELECT count(*) FROM counter_openings), (SELECT count(*) FROM live_blocks)",
                     "1,1,1,1,0,0,0,0");
    assert_simulated("SELECT step, open FROM steps", "50,1");
    assert_simulated("SELECT count(*) BETWEEN 10 AND 12 FROM name_stats", "1");
}

Test(rolling_expiry, the_detail_reaches_as_far_as_keep_and_little_further)
{
    start_keeping(10 * MINUTE, 0, SECOND);
    simulation_run(10 * MINUTE, one_span);
    for (int round = 0; round < 20; round++) {
        simulation_run(37 * SECOND, one_span);
        cr_assert_geq(simulation_detail(), 10 * MINUTE);
        cr_assert_leq(simulation_detail(), 10 * MINUTE + 11 * SECOND);
        int64_t spans = simulation_int("SELECT count(*) FROM spans");
        cr_assert(spans >= 600 && spans <= 600 + 600 / 8 + 11, "%" PRId64 " are left", spans);
    }
    assert_simulated("SELECT DISTINCT reason FROM losses", "expired");
    simulation_check();
}

Test(rolling_expiry, a_name_that_comes_back_after_it_has_expired_is_stored_anew)
{
    start_keeping(10 * SECOND, 0, SECOND);
    for (int round = 0; round < 3; round++) {
        simulation_tick(one_span);
        assert_simulated("SELECT name FROM spans", "work");
        simulation_run(MINUTE, NULL);
        assert_simulated("SELECT count(*) FROM names", "0");
    }
    simulation_check();
}

/* ---- What stays ---- */

static void begin_lasting_things(void)
{
    emit_counter("level", 41);
    emit_counter("level", 42);
    emit_point(PROFD__POINT_KIND__ALLOC, "heap", 16, 100);
    emit_point(PROFD__POINT_KIND__ALLOC, "heap", 32, 20);
    emit_on_thread(2, true);
    emit_point(PROFD__POINT_KIND__ASYNC_BEGIN, "request", 7, 0);
    emit_span_around_points("sender", 10);
    emit_point(PROFD__POINT_KIND__FLOW_OUT, NULL, 9, 0);
    emit_gap(10);
    emit_on_thread(3, false);
    old_start = emit_begin("main");
}

static void allocate_more(void)
{
    emit_point(PROFD__POINT_KIND__ALLOC, "heap", 48, 3);
}

static void end_lasting_things(void)
{
    emit_point(PROFD__POINT_KIND__FREE, "heap", 16, 0);
    emit_point(PROFD__POINT_KIND__ASYNC_END, "request", 7, 0);
    emit_on_thread(3, false);
    emit_end("main", old_start);
}

static void check_lasting_things(int64_t outline, bool restarts)
{
    start_keeping(MINUTE, outline, 5 * SECOND);
    simulation_tick(begin_lasting_things);
    simulation_tick(allocate_more);
    const char *id = simulation_query("SELECT id FROM spans WHERE name = 'main'");
    for (int round = 0; round < 6; round++) {
        simulation_run(5 * MINUTE, one_span);
        if (restarts)
            simulation_restart();
    }
    simulation_check();
    assert_simulated("SELECT count(*) FROM allocations", "0");
    assert_simulated("SELECT id FROM spans WHERE name = 'main' AND open", id);
    json_t *trace = export_simulated("--last", "20s");
    assert_json(trace_find(trace, "C", "level", 0), "args.value", "42.0");
    assert_json(trace_find(trace, "X", "main", 0), "args.open", "true");
    assert_json(trace_find(trace, "b", "request", 0), "args.open", "true");
    size_t pools = trace_count(trace, "C", NULL) - 1;
    cr_assert_eq(pools, 1);

    simulation_tick(end_lasting_things);
    simulation_check();
    assert_simulated("SELECT kind, pool, size, live_bytes FROM allocations", "free,heap,100,23");
    assert_simulated("SELECT id FROM spans WHERE name = 'main' AND dur > 1800e9 AND NOT open", id);
    assert_simulated("SELECT name, tid, end_tid, open, start_unknown FROM async_spans",
                     "request,102,101,0,0");
}

Test(rolling_expiry, what_is_open_or_live_outlasts_the_outline)
{
    check_lasting_things(5 * MINUTE, false);
}

Test(rolling_expiry, what_is_open_or_live_stays_without_an_outline)
{
    check_lasting_things(0, false);
}

Test(rolling_expiry, what_is_open_or_live_outlasts_restarts)
{
    check_lasting_things(5 * MINUTE, true);
}

static void answer_old_flow(void)
{
    emit_span_around_points("receiver", 10);
    emit_point(PROFD__POINT_KIND__FLOW_IN, NULL, 9, 0);
    emit_gap(10);
}

Test(rolling_expiry, a_flow_whose_start_has_expired_is_left_out_and_counted)
{
    start_keeping(MINUTE, HOUR, 5 * SECOND);
    simulation_tick(begin_lasting_things);
    simulation_run(5 * MINUTE, one_span);
    simulation_tick(answer_old_flow);
    assert_simulated("SELECT count(*) FROM flows", "1");
    json_t *trace = export_simulated("--format", "chrome");
    assert_json(trace, "profd.counts.flows", "0");
    assert_json(trace, "profd.left_out.flows", "1");
}

static void made_up_counters(void)
{
    for (int count = 0; count < 50; count++)
        emit_counter(format("made up %" PRId64, ++serial), 1);
}

Test(rolling_expiry, made_up_counters_do_not_pile_up, SLOW)
{
    simulation_start((struct retention){true, 10 * SECOND, MIB, 0}, SECOND);
    simulation_run(5 * MINUTE, made_up_counters);
    cr_assert_lt(simulation_int("SELECT count(*) FROM names"), 1500);
    cr_assert_geq(simulation_detail(), 10 * SECOND);
    simulation_check();
}
