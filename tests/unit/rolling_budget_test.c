/* Floods of each kind of thing turn a rolling session over, within its budget. */
#include "tests/support/floods.h"

SIMULATION_SUITE(rolling_budget);

#define TICK (250 * MILLISECOND)

static void tick_with(void (*load)(void))
{
    if (load == flood_processes)
        flood_processes();
    simulation_tick(load == flood_processes ? NULL : load);
    cr_assert_eq(simulation.failed_commits, 0, "after %" PRId64 " ms: %s",
                 (simulation.now - SIMULATION_START) / MILLISECOND,
                 simulation_query("SELECT reason, sum(events) FROM losses GROUP BY 1"));
}

/* The time that it takes to fill the file is what the file can hold. Detail has about a quarter. */
static void flood(int64_t budget, void (*load)(void), int count)
{
    flood_rate = count;
    simulation_start((struct retention){true, 0, budget, 7 * DAY, 7 * DAY}, TICK);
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
    cr_assert_geq(shortest, filling_time / 6,
                  "the detail reached back %" PRId64 " of %" PRId64 " ms", shortest / MILLISECOND,
                  filling_time / MILLISECOND);
    if (is_small)
        simulation_check();
}

#define FLOOD_TEST(load, megabytes, count, ...)                                                    \
    Test(rolling_budget, load##_stay_within_##megabytes##M, ##__VA_ARGS__)                         \
    {                                                                                              \
        flood((megabytes)*MIB, flood_##load, count);                                               \
    }

FLOOD_TEST(spans, 1, 2000)
FLOOD_TEST(spans, 2, 10000)
FLOOD_TEST(spans, 64, 20000, SLOW)
FLOOD_TEST(names, 1, 200)
FLOOD_TEST(names, 8, 2000, SLOW)
FLOOD_TEST(threads, 1, 50)
FLOOD_TEST(threads, 8, 500, SLOW)
FLOOD_TEST(processes, 1, 10)
FLOOD_TEST(processes, 4, 50, SLOW)
FLOOD_TEST(counters, 1, 200)
FLOOD_TEST(counters, 8, 2000, SLOW)
FLOOD_TEST(steps, 1, 200)
FLOOD_TEST(steps, 6, 2000, SLOW)
FLOOD_TEST(errors, 1, 200)
FLOOD_TEST(errors, 8, 2000, SLOW)
FLOOD_TEST(long_spans, 1, 50)

Test(rolling_budget, a_burst_that_cannot_fit_is_counted_and_recording_goes_on)
{
    simulation_start((struct retention){true, 0, MIB, 7 * DAY}, TICK);
    simulation_run(MINUTE, one_span);
    flood_rate = 15000;
    simulation_tick(flood_names);
    simulation_run(SECOND, one_span);
    assert_simulated("SELECT reason, events FROM losses", "over_budget,15000");
    assert_simulated("SELECT count(*) FROM spans", "244");
    cr_assert_leq(simulation.peak_bytes, MIB + MIB / 10);
    simulation_check();
}

Test(rolling_budget, a_loss_that_expires_is_still_counted)
{
    simulation_start((struct retention){true, SECOND, MIB, 2 * SECOND}, TICK);
    flood_rate = 15000;
    simulation_tick(flood_names);
    simulation_run(10 * SECOND, one_span);
    assert_simulated("SELECT count(*) FROM losses WHERE reason = 'over_budget'", "0");
    simulation_check();
}

Test(rolling_budget, a_lower_budget_shrinks_the_file_and_keeps_the_newest)
{
    simulation_start((struct retention){true, 0, 16 * MIB, 7 * DAY}, TICK);
    flood_rate = 10000;
    simulation_run(20 * SECOND, flood_spans);
    cr_assert_gt(simulation.peak_bytes, 4 * MIB);
    writer_set_retention(simulation.writer, &(struct retention){true, 0, 2 * MIB, 7 * DAY});
    simulation_run(SECOND, flood_spans);
    simulation.peak_bytes = 0;
    simulation_run(SECOND, flood_spans);
    cr_assert_leq(simulation.peak_bytes, 2 * MIB + 2 * MIB / 10);
    cr_assert_eq(simulation.failed_commits, 0);
    cr_assert_geq(simulation_detail(), SECOND);
    simulation_check();
}
