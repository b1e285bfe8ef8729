/* Floods of each kind of thing turn a rolling session over, within its budget. */
#include "tests/support/simulation.h"

SIMULATION_SUITE(rolling_budget);

#define TICK (250 * MILLISECOND)

static int count_per_tick;
static int64_t serial;

static const char *made_up(const char *stem)
{
    static char name[64];
    snprintf(name, sizeof name, "%s %" PRIx64 " %" PRId64, stem, simulation_random(INT32_MAX),
             ++serial);
    return name;
}

static void spans(void)
{
    for (int count = 0; count < count_per_tick; count++)
        emit_argument(emit_span("work", 100 + simulation_random(10000)),
                      simulation_random(INT64_MAX));
}

static void names(void)
{
    for (int count = 0; count < count_per_tick; count++)
        emit_span(made_up("request"), 1000);
}

static void one_span(void)
{
    emit_span("work", 1000);
}

static void threads(void)
{
    for (int count = 0; count < count_per_tick; count++) {
        emit_on_thread(++serial + 1, true);
        one_span();
    }
}

static void counters(void)
{
    for (int count = 0; count < count_per_tick; count++)
        emit_counter(made_up("queue"), count);
}

static void steps(void)
{
    for (int count = 0; count < count_per_tick; count++) {
        emit_point(PROFD__POINT_KIND__STEP, NULL, 0, ++serial);
        emit_gap(TICK / 2 / count_per_tick);
    }
}

static void errors(void)
{
    for (int count = 0; count < count_per_tick; count++) {
        emit_error(made_up("cannot serve"));
        emit_gap(TICK / 2 / count_per_tick);
    }
}

static void long_spans(void)
{
    for (int count = 0; count < count_per_tick; count++) {
        emit_on_thread(2 + count, false);
        emit_argument(emit_span("wait", 101 * MILLISECOND), simulation_random(INT64_MAX));
    }
}

static void processes(void)
{
    for (int count = 0; count < count_per_tick; count++)
        simulation_brief_process(one_span);
}

static void tick_with(void (*load)(void))
{
    if (load == processes)
        processes();
    simulation_tick(load == processes ? NULL : load);
    cr_assert_eq(simulation.failed_commits, 0, "after %" PRId64 " ms: %s",
                 (simulation.now - SIMULATION_START) / MILLISECOND,
                 simulation_query("SELECT reason, sum(events) FROM losses GROUP BY 1"));
}

/* The time that it takes to fill the file is what the file can hold. */
static void flood(int64_t budget, void (*load)(void), int count)
{
    count_per_tick = count;
    simulation_start((struct retention){true, 0, budget, 7 * DAY}, TICK);
    while (simulation_detail() == simulation.now - SIMULATION_START)
        tick_with(load);
    int64_t filling_time = simulation.now - SIMULATION_START;
    int64_t shortest = filling_time;
    bool is_small = budget <= (int64_t)(2 * MIB);
    int64_t turning_time = is_small && !IS_SANITIZED ? 5 * filling_time : filling_time;
    if (budget > (int64_t)(16 * MIB))
        turning_time /= 8;
    for (int64_t end = simulation.now + turning_time; simulation.now < end;) {
        tick_with(load);
        shortest = MIN(shortest, simulation_detail());
    }
    simulation_finish();
    cr_assert_leq(simulation.peak_bytes, budget + budget / 10);
    cr_assert_geq(shortest, filling_time / 3,
                  "the detail reached back %" PRId64 " of %" PRId64 " ms", shortest / MILLISECOND,
                  filling_time / MILLISECOND);
    if (is_small)
        simulation_check();
}

#define FLOOD_TEST(load, megabytes, count)                                                         \
    Test(rolling_budget, load##_stay_within_##megabytes##M)                                        \
    {                                                                                              \
        flood((megabytes)*MIB, load, count);                                                       \
    }

FLOOD_TEST(spans, 1, 2000)
FLOOD_TEST(spans, 2, 10000)
FLOOD_TEST(spans, 64, 20000)
FLOOD_TEST(names, 1, 200)
FLOOD_TEST(names, 8, 2000)
FLOOD_TEST(threads, 1, 50)
FLOOD_TEST(threads, 8, 500)
FLOOD_TEST(processes, 1, 10)
FLOOD_TEST(processes, 4, 50)
FLOOD_TEST(counters, 1, 200)
FLOOD_TEST(counters, 8, 2000)
FLOOD_TEST(steps, 1, 200)
FLOOD_TEST(steps, 6, 2000)
FLOOD_TEST(errors, 1, 200)
FLOOD_TEST(errors, 8, 2000)
FLOOD_TEST(long_spans, 1, 50)

Test(rolling_budget, a_burst_that_cannot_fit_is_counted_and_recording_goes_on)
{
    simulation_start((struct retention){true, 0, MIB, 7 * DAY}, TICK);
    simulation_run(MINUTE, one_span);
    count_per_tick = 15000;
    simulation_tick(names);
    simulation_run(SECOND, one_span);
    assert_simulated("SELECT reason, events FROM losses", "over_budget,15000");
    assert_simulated("SELECT count(*) FROM spans", "244");
    cr_assert_leq(simulation.peak_bytes, MIB + MIB / 10);
    simulation_check();
}

Test(rolling_budget, a_loss_that_expires_is_still_counted)
{
    simulation_start((struct retention){true, SECOND, MIB, 2 * SECOND}, TICK);
    count_per_tick = 15000;
    simulation_tick(names);
    simulation_run(10 * SECOND, one_span);
    assert_simulated("SELECT count(*) FROM losses WHERE reason = 'over_budget'", "0");
    simulation_check();
}

Test(rolling_budget, a_lower_budget_shrinks_the_file_and_keeps_the_newest)
{
    simulation_start((struct retention){true, 0, 16 * MIB, 7 * DAY}, TICK);
    count_per_tick = 10000;
    simulation_run(20 * SECOND, spans);
    cr_assert_gt(simulation.peak_bytes, 4 * MIB);
    writer_set_retention(simulation.writer, &(struct retention){true, 0, 2 * MIB, 7 * DAY});
    simulation_run(SECOND, spans);
    simulation.peak_bytes = 0;
    simulation_run(SECOND, spans);
    cr_assert_leq(simulation.peak_bytes, 2 * MIB + 2 * MIB / 10);
    cr_assert_eq(simulation.failed_commits, 0);
    cr_assert_geq(simulation_detail(), SECOND);
    simulation_check();
}
