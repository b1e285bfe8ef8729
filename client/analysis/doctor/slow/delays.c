/* How a suspect's slow steps lie in time. */
#include "client/analysis/doctor/slow/suspects.h"
#include "common/percentile.h"

enum {
    LEAST_LASTING = 5,
    LEAST_PERIODIC = 3,
    MOST_SORTED = 255,
};

/* It takes twice the usual step, or one and a half times where that is half a second more. An
 * excess of under 50 ms is what a busy host's scheduler does to any program. */
static bool is_outlier(int64_t excess, int64_t usual)
{
    return excess >= MAX(50 * MILLISECOND, MIN(usual, MAX(usual / 2, SECOND / 2)));
}

bool delays_add(struct delays *delays, const struct ledger *ledger, struct delay delay)
{
    delays->excess += delay.time;
    delays->of_outliers += is_outlier(delay.time, ledger->steps[delay.step].usual) ? delay.time : 0;
    delays->worst = delay.time >= delays->worst.time ? delay : delays->worst;
    return ARRAY_PUSH(delays->items, delays->capacity, delays->count, delay);
}

/* Of an even sample of the delays in [from, to). */
static int64_t median_by(const struct delays *delays, const struct ledger *ledger, size_t from,
                         size_t to, int64_t (*measure)(const struct ledger *, const struct delay *))
{
    int64_t values[MOST_SORTED];
    size_t count = MIN(to - from, MOST_SORTED);
    for (size_t index = 0; index < count; index++)
        values[index] = measure(ledger, &delays->items[from + index * (to - from) / count]);
    return median_of(values, count);
}

static int64_t time_of(const struct ledger *ledger, const struct delay *delay)
{
    (void)ledger;
    return delay->time;
}

static int64_t excess_at(const struct ledger *ledger, const struct delay *delay)
{
    return excess_of(&ledger->steps[delay->step]);
}

static int64_t gap_before(const struct ledger *ledger, const struct delay *delay)
{
    return ledger->steps[delay[0].step].number - ledger->steps[delay[-1].step].number;
}

/* The delay from which on slow steps most outnumber the others, up to the end of the training that
 * has the last; `count` if they never do. */
static size_t find_onset(const struct delays *delays, const struct ledger *ledger)
{
    size_t end = (size_t)delays->items[delays->count - 1].step + 1;
    while (end < ledger->step_count && !ledger->steps[end].begins_training)
        end++;
    size_t onset = delays->count;
    int64_t best = LEAST_LASTING - 1;
    int64_t lead = 0;
    size_t left = delays->count;
    for (size_t index = end; index-- > 0 && left > 0;) {
        const struct loop_step *step = &ledger->steps[index];
        bool is_own = (size_t)delays->items[left - 1].step == index;
        left -= is_own;
        lead += is_own ? 1 : step->is_steady && !step->is_slow ? -3 : 0;
        onset = lead > best ? left : onset;
        best = MAX(best, lead);
    }
    return onset;
}

static bool lasts_from(const struct delays *delays, size_t onset)
{
    int64_t later = 0;
    for (size_t index = onset; index < delays->count; index++)
        later += delays->items[index].time;
    return onset < delays->count && 10 * later >= 7 * delays->excess;
}

static bool recurs_every(const struct delays *delays, const struct ledger *ledger, int64_t interval)
{
    size_t regular = 0;
    for (size_t index = 1; index < delays->count; index++)
        regular += gap_before(ledger, &delays->items[index]) == interval;
    return interval > 1 && delays->count >= LEAST_PERIODIC &&
           3 * regular >= 2 * (delays->count - 1);
}

void delays_find_pattern(struct delays *delays, const struct ledger *ledger)
{
    size_t count = delays->count;
    if (count == 0)
        return;
    size_t from = find_onset(delays, ledger);
    if (lasts_from(delays, from)) {
        size_t quarter = (count - from + 3) / 4;
        int64_t early = median_by(delays, ledger, from, from + quarter, excess_at);
        int64_t late = median_by(delays, ledger, count - quarter, count, excess_at);
        delays->pattern = 3 * early < 2 * late ? PATTERN_GRADUAL : PATTERN_SUDDEN;
        delays->first = delays->items[from].step;
        from = delays->pattern == PATTERN_GRADUAL ? count - quarter : from;
    } else {
        from = 0;
        delays->interval = median_by(delays, ledger, 1, count, gap_before);
        if (recurs_every(delays, ledger, delays->interval))
            delays->pattern = PATTERN_PERIODIC;
    }
    delays->usual = ledger->steps[delays->worst.step].usual;
    delays->typical = delays->usual + median_by(delays, ledger, from, count, excess_at);
    delays->more = median_by(delays, ledger, from, count, time_of);
}
