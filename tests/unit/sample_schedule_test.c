#include "client/lib/sample_schedule.h"

#include <criterion/criterion.h>

#define PERIOD (50 * MILLISECOND)

static struct sample_schedule started(int64_t seed)
{
    struct sample_schedule schedule;
    sample_schedule_start(&schedule, PERIOD, seed * 7919 * MICROSECOND);
    return schedule;
}

/* In points, of the first three tenths of each step, over a minute. */
static double error_of_share(int64_t seed, int64_t step)
{
    struct sample_schedule schedule = started(seed);
    int samples = MINUTE / PERIOD;
    int hits = 0;
    for (int sample = 0; sample < samples; sample++) {
        hits += schedule.due % step < step * 3 / 10;
        cr_assert_eq(sample_schedule_advance(&schedule, schedule.due), 1);
    }
    return 100.0 * hits / samples - 30;
}

Test(sample_schedule, a_step_that_keeps_time_with_it_has_its_true_shares)
{
    const int64_t steps[] = {PERIOD, PERIOD / 2, PERIOD / 5, 2 * PERIOD, 3 * PERIOD};
    for (int64_t seed = 1; seed <= 20; seed++) {
        cr_assert_float_eq(error_of_share(seed, PERIOD), 0, 1);
        for (size_t index = 0; index < COUNT_OF(steps); index++)
            cr_assert_float_eq(error_of_share(seed, steps[index]), 0, 3, "step %zu", index);
    }
}

Test(sample_schedule, each_slot_is_sampled_or_missed_and_no_sample_stands_for_over_two)
{
    struct sample_schedule schedule = started(1);
    int64_t first = schedule.slot_start;
    int64_t slots = 0;
    for (int64_t lateness = 0; lateness < 20 * PERIOD; lateness += PERIOD / 7) {
        int64_t now = schedule.due + lateness;
        int64_t missed = sample_schedule_skip_missed(&schedule, now);
        cr_assert_eq(missed > 0, lateness > PERIOD);
        int64_t sampled = now >= schedule.due ? sample_schedule_advance(&schedule, now) : 0;
        cr_assert_leq(sampled, 2);
        slots += missed + sampled;
        cr_assert_eq(schedule.slot_start, first + slots * PERIOD);
        cr_assert_gt(schedule.due, now);
    }
}

/* Gives how often the period changed. */
static int run_at_cost(struct sample_schedule *schedule, int64_t least, int64_t most)
{
    int changes = 0;
    for (int sample = 0; sample < 1000; sample++) {
        changes += sample_schedule_fit_budget(schedule);
        sample_schedule_charge(schedule, sample / 100 % 2 ? least : most);
    }
    return changes;
}

Test(sample_schedule, costly_samples_lower_the_rate_for_as_long_as_they_last)
{
    struct sample_schedule schedule = started(1);
    cr_assert_eq(run_at_cost(&schedule, 50 * MICROSECOND, MILLISECOND), 0);
    cr_assert_eq(run_at_cost(&schedule, 900 * MICROSECOND, 1100 * MICROSECOND), 1);
    run_at_cost(&schedule, 7 * MILLISECOND, 7 * MILLISECOND);
    cr_assert_eq(schedule.period, 8 * PERIOD);
    run_at_cost(&schedule, 50 * MICROSECOND, 50 * MICROSECOND);
    cr_assert_eq(schedule.period, PERIOD);
}
