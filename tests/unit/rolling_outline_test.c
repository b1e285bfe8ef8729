/* The outline: what it has, when it goes, and what readers say of it. */
#include "tests/support/simulation.h"
#include "tests/support/trace.h"

SIMULATION_SUITE(rolling_outline);

static int64_t serial;

static void training_step(void)
{
    emit_point(PROFD__POINT_KIND__STEP, NULL, 0, ++serial);
    emit_span("short", 100 * MILLISECOND - 1);
    emit_span("long", 100 * MILLISECOND);
    emit_point(PROFD__POINT_KIND__INSTANT, "mark", 0, 0);
    static const double losses[] = {5, 1, 4, 9, 6, 3};
    emit_counter("loss", losses[(serial - 1) % 6]);
    emit_span_around_points("failing", 10);
    emit_error("failed");
}

static void dying_process(void)
{
    emit_begin("unfinished");
}

/* 20 minutes of steps, of which only the outline is left. */
static void record_last_night(void)
{
    simulation_start((struct retention){true, 5 * MINUTE, 0, DAY}, 10 * SECOND);
    simulation_brief_process(dying_process);
    simulation_run(20 * MINUTE, training_step);
    simulation_run(10 * MINUTE, NULL);
    simulation_check();
}

Test(rolling_outline, has_steps_errors_ends_libraries_statistics_coarse_counters_and_long_spans)
{
    record_last_night();
    assert_simulated("SELECT name, count(*) FROM spans GROUP BY 1",
                     "failing,120 long,120 unfinished,1");
    assert_simulated("SELECT count(*) FROM instants", "0");
    assert_simulated("SELECT value, count(*) FROM counters GROUP BY 1", "1.0,20 3.0,20 9.0,20");
    assert_simulated("SELECT count(*) FROM steps", "120");
    assert_simulated("SELECT count(*) FROM errors JOIN spans ON id = span_id", "120");
    assert_simulated("SELECT end_reason FROM processes JOIN modules USING (process_id)"
                     " WHERE end_ts",
                     "exit");
    assert_simulated("SELECT count, total FROM op_stats WHERE name = 'short'", "120,11999999880");
    assert_simulated("SELECT reason, events FROM losses", "outline_only,300");
}

Test(rolling_outline, an_export_says_that_it_is_all_that_is_left)
{
    record_last_night();
    assert_contains(
        profctl("export", SIMULATED, "--from", "+5m", "--to", "+10m", "-o", "trace.json").errors,
        "missing (outline_only)");
    json_t *trace = trace_load("trace.json");
    assert_json(trace, "profd.missing.0.reason", "\"outline_only\"");
    cr_assert_eq(trace_count(trace, "X", "missing: outline_only"), 1);
    cr_assert_eq(trace_count(trace, "X", "long"), 30);
    assert_json(trace_find(trace, "C", "loss", 0), "args.value", "3.0");
    cr_assert_null(
        strstr(profctl("export", SIMULATED, "--last", "4m", "-o", "trace.json").errors, "missing"));
}

static const char *counts_in_stats(const char *const *words)
{
    json_t *rows = json_parse(run_ok(words).output);
    const char *counts = "";
    for (size_t index = 0; index < json_array_size(rows); index++)
        counts = format("%s%s:%s ", counts,
                        json_string_value(json_at(json_array_get(rows, index), "name")),
                        json_text_at(json_array_get(rows, index), "count"));
    return counts;
}

#define assert_stats(expected, ...)                                                                \
    do {                                                                                           \
        const char *counts = counts_in_stats(                                                      \
            PROFCTL("stats", SIMULATED, "--format", "json", "--sort", "name", __VA_ARGS__));       \
        cr_assert_str_eq(counts, expected, "%s", counts);                                          \
    } while (0)

Test(rolling_outline, stats_counts_each_span_once_across_outline_and_detail)
{
    simulation_start((struct retention){true, 5 * MINUTE + 30 * SECOND, 0, DAY}, 10 * SECOND);
    simulation_run(20 * MINUTE, training_step);
    assert_stats("failing:120 long:120 short:120 ", "--from", "+0s");
    assert_stats("failing:30 long:30 short:30 ", "--from", "+5m", "--to", "+10m");
    assert_stats("failing:12 long:12 short:12 ", "--last", "2m");
}

static void one_off_names(void)
{
    for (int count = 0; count < 500; count++)
        emit_span(format("request %" PRId64, ++serial), 1000);
}

Test(rolling_outline, sums_the_statistics_of_too_many_names_as_one)
{
    simulation_start((struct retention){true, MINUTE, 0, DAY}, 10 * SECOND);
    simulation_run(3 * MINUTE, one_off_names);
    simulation_run(5 * MINUTE, NULL);
    assert_simulated("SELECT sum(count), sum(total) FROM op_stats", "9000,9000000");
    assert_simulated("SELECT count >= 5000 FROM op_stats WHERE name = '(other names)'", "1");
    simulation_check();
}

Test(rolling_outline, a_name_whose_sums_have_waited_goes_with_its_spans, SLOW)
{
    simulation_start((struct retention){true, 16 * SECOND, 0, 0}, SECOND);
    for (int tick = 0; tick < 44; tick++) {
        simulation_tick(one_off_names);
        int64_t spare = simulation_int("SELECT (SELECT count(*) FROM name_uses WHERE NOT outline)"
                                       " - (SELECT count(*) FROM spans)");
        cr_assert_leq(spare, 1000, "%" PRId64 " names have no span, more than two ticks'", spare);
    }
    simulation_check();
}

Test(rolling_outline, lasts_for_its_days_and_the_file_then_stops_growing, SLOW)
{
    simulation_start((struct retention){true, 2 * HOUR, 0, 7 * DAY}, 30 * MINUTE);
    simulation_run(9 * DAY, training_step);
    int64_t pages = simulation_int("PRAGMA page_count");
    for (int round = 0; round < 12; round++) {
        simulation_run(23 * HOUR, training_step);
        cr_assert_geq(simulation_outline(), 7 * DAY);
        cr_assert_leq(simulation_outline(), 7 * DAY + 7 * DAY / 32);
        cr_assert_geq(simulation_int("SELECT count(*) FROM spans WHERE name = 'long'"), 7 * 48);
    }
    cr_assert_leq(simulation_int("PRAGMA page_count"), pages + pages / 4);
    assert_simulated("SELECT reason FROM losses ORDER BY ts", "expired outline_only");
    simulation_check();
}

static void busy_step(void)
{
    training_step();
    emit_on_thread(2, false);
    for (int count = 0; count < 500; count++)
        emit_argument(emit_span("kernel", 100 + simulation_random(10000)),
                      simulation_random(INT64_MAX));
}

Test(rolling_outline, gets_about_a_quarter_of_a_full_budget, SLOW)
{
    simulation_start((struct retention){true, 0, MIB, 7 * DAY}, SECOND);
    while (simulation_outline() == simulation.now - SIMULATION_START)
        simulation_tick(busy_step);
    simulation_run(simulation_outline(), busy_step);
    cr_assert_gt(simulation_outline(), 5 * simulation_detail(), "%" PRId64 " s and %" PRId64 " s",
                 simulation_outline() / SECOND, simulation_detail() / SECOND);
    cr_assert_gt(simulation_detail(), 40 * SECOND, "%" PRId64 " s", simulation_detail() / SECOND);
    cr_assert_eq(simulation.failed_commits, 0);
    cr_assert_leq(simulation.peak_bytes, MIB + MIB / 10);
    simulation_check();
}
