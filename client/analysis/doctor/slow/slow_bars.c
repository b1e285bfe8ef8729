/*
 * How much is too much. Any brief job with a tiny model spends large shares on trifles, and a busy
 * host moves them about. So a brief loss must be large and plain, and a long one need not be.
 */
#include "client/analysis/doctor/site_words.h"
#include "client/analysis/doctor/slow/slow_loop.h"

#define BRIEF_LOSS (500 * MILLISECOND)
#define LONG_LOSS (30 * SECOND)

struct bar {
    int percent;      /* of the loop; 0 if no share is too much */
    int64_t per_step; /* this does not hold for a long loss */
};

static struct bar bar_of_code(const struct code_site *site, bool trains)
{
    if (site->depth == 0 || site->activity == ACTIVITY_OPERATORS)
        return (struct bar){site->part == PART_LOGGING && site->depth == 0 ? 20 : 0,
                            10 * MILLISECOND};
    if (site->activity == ACTIVITY_NETWORK || site->activity == ACTIVITY_SYNCHRONISES)
        return (struct bar){20, 2 * MILLISECOND};
    if (site->part == PART_LOGGING || site->activity == ACTIVITY_FILES ||
        site->activity == ACTIVITY_CHILD)
        return (struct bar){20, 10 * MILLISECOND};
    /* In any other program, this is what the loop is for. */
    if (!trains)
        return (struct bar){0};
    int percent = activity_is_blocked(site->activity) ? 25 : 50;
    return (struct bar){percent, (site->is_in_training_step ? 70 : 18) * MILLISECOND};
}

static struct bar bar_of(const struct verdict *verdict, const struct code_site *site)
{
    switch (site->part) {
    case PART_USER_CODE:
    case PART_LOGGING:
        return bar_of_code(site, verdict->trains);
    case PART_INPUT:
        return (struct bar){20, (verdict->ledger->period > 0 ? 10 : 1) * MILLISECOND};
    case PART_GARBAGE_COLLECTION:
        return (struct bar){15};
    case PART_WAITING_FOR_GIL:
        return (struct bar){20};
    default:
        return (struct bar){0};
    }
}

static int64_t whole_time_of(const struct verdict *verdict)
{
    return (int64_t)((double)verdict->suspect->time * (double)verdict->ledger->steady_time /
                     (double)MAX(verdict->among->read_time, 1));
}

/* Its longest wait does not count, as that may be the start of an epoch. Spans are exact, so a few
 * steps of them are enough. */
static bool takes_too_much(const struct verdict *verdict, const struct code_site *site)
{
    const struct suspect *suspect = verdict->suspect;
    const struct ledger *ledger = verdict->ledger;
    struct bar bar = bar_of(verdict, site);
    int64_t steps = (int64_t)verdict->among->read_steps - 1;
    if (bar.percent == 0 || steps < 2)
        return false;
    int64_t time = suspect->time - suspect->longest;
    int64_t longest = suspect->longest ? ledger->steps[suspect->longest_step].period : 0;
    double share = percent(time, verdict->among->read_time - longest);
    if (whole_time_of(verdict) >= LONG_LOSS && bar.percent < 50)
        return share >= bar.percent / 2.0 && time / steps >= MILLISECOND;
    return share >= bar.percent && time / steps >= bar.per_step &&
           (suspect->time >= BRIEF_LOSS || (ledger->period == 0 && site->part == PART_INPUT));
}

/* On a sane schedule, an evaluation can still take most of a brief job. */
static bool is_too_frequent(const struct verdict *verdict, enum part part)
{
    int64_t time = whole_time_of(verdict);
    double share = percent(time, verdict->ledger->steady_time);
    size_t count = verdict->suspect->step_count;
    if (part == PART_CHECKPOINT)
        return time >= LONG_LOSS ? share >= 10 : share >= 20 && 2 * time >= 3 * BRIEF_LOSS;
    size_t interval = count >= 5 ? verdict->among->read_steps / count : SIZE_MAX;
    return (interval < 8 && share >= 25 && time >= BRIEF_LOSS) ||
           (interval <= 12 && share >= 50 && time >= 4 * BRIEF_LOSS) ||
           (count >= 3 && share >= 33 && time >= LONG_LOSS);
}

/* What else a host runs can make all work on a CPU take half as long again. That shows in whatever
 * had most of the step before. */
static bool may_be_noise(const struct verdict *verdict, const struct code_site *site)
{
    return part_is_model(site->part) || site->part == PART_NOT_SEEN ||
           part_is_exchange(site->part) ||
           (!activity_is_blocked(site->activity) &&
            10 * verdict->suspect->usual >= 7 * verdict->suspect->delays.usual);
}

static bool has_slowed_down(const struct verdict *verdict, const struct code_site *site)
{
    const struct delays *delays = &verdict->suspect->delays;
    if (delays->excess >= LONG_LOSS)
        return 10 * delays->more >= delays->usual;
    return delays->excess >= BRIEF_LOSS &&
           (may_be_noise(verdict, site) ? delays->more >= MAX(delays->usual, 10 * MILLISECOND)
                                        : 2 * delays->more >= delays->usual);
}

/* New workers always take a little to start, at each epoch. */
static bool are_outliers_costly(const struct verdict *verdict, const struct code_site *site)
{
    const struct delays *delays = &verdict->suspect->delays;
    double share = percent(delays->of_outliers, verdict->ledger->steady_time);
    if (site->part == PART_INPUT)
        return (delays->more >= BRIEF_LOSS && delays->of_outliers >= BRIEF_LOSS && share >= 5) ||
               delays->worst.time >= MAX(SECOND, 10 * delays->usual);
    bool is_users = site->part == PART_USER_CODE || site->part == PART_LOGGING;
    return delays->of_outliers >= (is_users ? 200 * MILLISECOND : BRIEF_LOSS) &&
           (share >= 2 || delays->worst.time >= SECOND);
}

static bool has_costly_delays(const struct verdict *verdict, const struct code_site *site)
{
    const struct delays *delays = &verdict->suspect->delays;
    const struct ledger *ledger = verdict->ledger;
    bool is_rare = 10 * delays->count <= ledger->steady_count || delays->count < 3;
    /* Batches differ in length, and gradients may be accumulated over several steps. */
    if (part_is_model(site->part) && !is_rare &&
        (delays->more < 3 * delays->usual || site->part == PART_OPTIMIZER))
        return false;
    double share = percent(delays->excess, ledger->steady_time);
    bool is_heavy = delays->excess >= LONG_LOSS
                        ? share >= 10
                        : share >= 25 && delays->excess >= 2 * BRIEF_LOSS &&
                              delays->more >= MAX(delays->usual, 20 * MILLISECOND);
    return is_heavy || are_outliers_costly(verdict, site);
}

/* The rule for slow steps finds these among all steps, and not only among those that were read. */
static bool is_left_to_spans(const struct verdict *verdict)
{
    const struct ledger *ledger = verdict->ledger;
    const struct delays *delays = &verdict->suspect->delays;
    if (ledger->period > 0 || delays->count == 0 || delays_last(delays))
        return false;
    const struct loop_step *worst = &ledger->steps[delays->worst.step];
    return !worst->is_outline && 5 * delays->count <= MAX(ledger->steady_count, 10) &&
           2 * (worst->period - worst->dur) < delays->worst.time;
}

static enum symptom symptom_of(const struct verdict *verdict, const struct code_site *site,
                               const struct code_site *grown)
{
    const struct delays *delays = &verdict->suspect->delays;
    if (site->part == PART_COMPILATION || site->part == PART_SHUT_DOWN)
        return SYMPTOM_NONE;
    /* The rules for the host judge all but a single long wait. */
    if (site->part == PART_WAITING_FOR_CPU)
        return delays->worst.time >= MAX(SECOND, verdict->ledger->usual) ? SYMPTOM_DELAYS
                                                                         : SYMPTOM_NONE;
    if (site->part == PART_CHECKPOINT && is_left_to_spans(verdict))
        return SYMPTOM_NONE;
    if (part_is_phase(site->part) && !is_too_frequent(verdict, site->part))
        return SYMPTOM_NONE;
    /* One alone is best told by its step. */
    if (part_is_phase(site->part))
        return verdict->suspect->step_count == 1 && delays->count == 1 ? SYMPTOM_DELAYS
                                                                       : SYMPTOM_SHARE;
    bool has_delays =
        delays->count > 0 && !is_left_to_spans(verdict) &&
        (delays_last(delays) ? has_slowed_down(verdict, grown) : has_costly_delays(verdict, grown));
    if (has_delays && 2 * delays->excess >= whole_time_of(verdict))
        return SYMPTOM_DELAYS;
    if (takes_too_much(verdict, site))
        return SYMPTOM_SHARE;
    return has_delays ? SYMPTOM_DELAYS : SYMPTOM_NONE;
}

struct verdict verdict_on(const struct account *account, const struct ledger *ledger,
                          const struct suspects *among, const struct suspect *suspect)
{
    const struct code_site *site = &account->sites[suspect->site];
    const struct code_site *grown = &account->sites[suspect->grown_site];
    struct verdict verdict = {account, ledger, among, suspect,
                              ledger->has_inferred_steps || account_has_seen_training(account)};
    verdict.symptom = symptom_of(&verdict, site, grown);
    verdict.site = verdict.symptom == SYMPTOM_DELAYS ? grown : site;
    verdict.cost =
        verdict.symptom == SYMPTOM_DELAYS ? suspect->delays.excess : whole_time_of(&verdict);
    return verdict;
}
