/* Which steps are slow. Up to three in four may be, or all but the first, so what is usual is taken
 * from the low end, and the noise from steps that are close together. */
#include "client/analysis/account/books.h"
#include "common/percentile.h"

enum {
    LEAST_STEPS = 5,
    NOISE_TO_BE_SLOW = 10, /* times the lower quartile of the changes, or 4.5 standard deviations */
    MOST_SORTED = 4096,
};

/* A busy host's scheduler does as much to any program. */
#define LEAST_EXCESS (5 * MILLISECOND)

static int64_t net_of(const struct loop_step *step)
{
    return step->period - step->phase_time;
}

/* Of an even sample. The golden ratio is in step with no period. */
static int64_t quick_percentile(const int64_t *values, size_t count, unsigned percent)
{
    int64_t chosen[MOST_SORTED];
    size_t size = MIN(count, MOST_SORTED);
    for (size_t index = 0; index < size; index++)
        chosen[index] = values[count == size ? index : index * 40503 % 65536 * count / 65536];
    return percentile_of(chosen, size, percent);
}

/* With every other step slow, only those that are two apart are alike. */
static int64_t noise_of(const int64_t *periods, size_t count, int64_t *changes)
{
    size_t size = 0;
    for (size_t index = 2; index < count; index++) {
        changes[size++] = llabs(periods[index] - periods[index - 1]);
        changes[size++] = llabs(periods[index] - periods[index - 2]);
    }
    return quick_percentile(changes, size, 25);
}

/* Of the steps in [first, end). It gives how many of them count. */
static size_t pace_training(struct loop_step *first, const struct loop_step *end, int64_t *periods)
{
    size_t count = 0;
    for (const struct loop_step *step = first; step < end; step++) {
        if (step->is_steady || step->is_around)
            periods[count++] = net_of(step);
    }
    if (count < LEAST_STEPS)
        return 0;
    size_t edge = MAX(count / 20, LEAST_STEPS);
    int64_t early = quick_percentile(periods, edge, 50);
    int64_t late = quick_percentile(periods + count - edge, edge, 50);
    int64_t low = quick_percentile(periods, count, 25);
    low = MIN(low, early);
    int64_t margin = NOISE_TO_BE_SLOW * noise_of(periods, count, periods + count);
    int64_t bar = low + MAX(MAX(margin, low / 10), LEAST_EXCESS);
    size_t fast = 0;
    for (size_t index = 0; index < count; index++) {
        if (periods[index] <= bar)
            periods[fast++] = periods[index];
    }
    int64_t usual = quick_percentile(periods, fast, 50);
    /* Steps that slow down gradually have lost time before any is slow. */
    usual = late > bar && 10 * early < 9 * usual ? early : usual;
    for (struct loop_step *step = first; step < end; step++) {
        step->usual = usual;
        step->is_slow = net_of(step) > bar;
    }
    return count;
}

void ledger_find_pace(struct account *account, struct ledger *ledger)
{
    AUTO_FREE int64_t *periods = calloc(3 * ledger->step_count + 1, sizeof *periods);
    if (!books_check(account, periods))
        return;
    size_t most = 0;
    for (size_t first = 0, end = 1; first < ledger->step_count; first = end++) {
        while (end < ledger->step_count && !ledger->steps[end].begins_training)
            end++;
        size_t count = pace_training(ledger->steps + first, ledger->steps + end, periods);
        ledger->usual = count > most ? ledger->steps[first].usual : ledger->usual;
        most = MAX(most, count);
    }
}
