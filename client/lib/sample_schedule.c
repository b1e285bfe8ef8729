#include "client/lib/sample_schedule.h"

/* The sampler may take a fiftieth of a CPU, or this for each sample asked for if that is more. */
#define LEAST_BUDGET (250 * MICROSECOND)
#define BUDGET_WINDOW (2 * SECOND)
enum {
    CPU_SHARE = 50,
    LEAST_SAMPLES_IN_WINDOW = 2,
};

static uint64_t random_below(struct sample_schedule *schedule, uint64_t limit)
{
    schedule->random += 0x9e3779b97f4a7c15U;
    uint64_t mixed = (schedule->random ^ schedule->random >> 32) * 0xd6e8feb86659fd93U;
    mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93U;
    return (mixed ^ mixed >> 32) % limit;
}

static void choose_due(struct sample_schedule *schedule)
{
    if (schedule->strata_left == 0)
        schedule->strata_left = SAMPLE_STRATA;
    uint8_t *drawn = &schedule->strata[random_below(schedule, schedule->strata_left)];
    uint8_t *last = &schedule->strata[--schedule->strata_left];
    uint8_t stratum = *drawn;
    *drawn = *last;
    *last = stratum;
    int64_t within = (int64_t)random_below(schedule, (uint64_t)schedule->period);
    schedule->due = schedule->slot_start + (stratum * schedule->period + within) / SAMPLE_STRATA;
}

void sample_schedule_start(struct sample_schedule *schedule, int64_t period, int64_t now)
{
    *schedule = (struct sample_schedule){.wanted_period = period,
                                         .period = period,
                                         .slot_start = now / MICROSECOND * MICROSECOND,
                                         .random = (uint64_t)now};
    for (unsigned stratum = 0; stratum < SAMPLE_STRATA; stratum++)
        schedule->strata[stratum] = (uint8_t)stratum;
    choose_due(schedule);
}

int64_t sample_schedule_advance(struct sample_schedule *schedule, int64_t now)
{
    int64_t slots = 0;
    do {
        slots++;
        schedule->slot_start += schedule->period;
        choose_due(schedule);
    } while (schedule->due <= now);
    return slots;
}

int64_t sample_schedule_skip_missed(struct sample_schedule *schedule, int64_t now)
{
    if (now - schedule->due <= schedule->period)
        return 0;
    int64_t slots = (now - schedule->slot_start) / schedule->period;
    schedule->slot_start += slots * schedule->period;
    choose_due(schedule);
    return slots;
}

void sample_schedule_charge(struct sample_schedule *schedule, int64_t cpu_time)
{
    schedule->cpu_time += cpu_time;
    schedule->sample_count++;
}

static int64_t period_within_budget(int64_t wanted, int64_t cost)
{
    int64_t period = wanted;
    for (int64_t budget = MAX(wanted / CPU_SHARE, LEAST_BUDGET); cost > budget; budget *= 2)
        period *= 2;
    return period;
}

bool sample_schedule_fit_budget(struct sample_schedule *schedule)
{
    int64_t before = schedule->period;
    int64_t planned = MAX(BUDGET_WINDOW / before, LEAST_SAMPLES_IN_WINDOW);
    bool is_used_up =
        period_within_budget(schedule->wanted_period, schedule->cpu_time / planned) > before;
    if (schedule->sample_count < (is_used_up ? LEAST_SAMPLES_IN_WINDOW : planned))
        return false;
    int64_t cost = schedule->cpu_time / schedule->sample_count;
    /* With a margin, since each change costs a whole set. */
    if (period_within_budget(schedule->wanted_period, cost) < before)
        cost = cost * 3 / 2;
    /* By halves, as the sample that is due was timed for the longer slot. */
    schedule->period = MAX(period_within_budget(schedule->wanted_period, cost), before / 2);
    schedule->cpu_time = schedule->sample_count = 0;
    return schedule->period != before;
}
