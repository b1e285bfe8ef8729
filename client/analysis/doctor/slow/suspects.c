/*
 * Steps' lengths are exact, and samples are few: a step may have none. So the steps say how much
 * time was lost and when, and the samples only whose it was.
 */
#include "client/analysis/doctor/slow/suspects.h"

#include <math.h>

enum {
    /* So many slow steps in a row make a minute of the outline a slow one. */
    SLOW_STRETCH = 8,

    ENOUGH_SAMPLES = 8,
};

#define NO_SUSPECT SIZE_MAX

struct site_time {
    size_t suspect; /* from 1 */
    int64_t time;
    int64_t in_slow;
    int64_t in_fast;
    struct charge longest;
    struct charge longest_in_slow;
};

struct inquiry {
    struct suspects *suspects;
    const struct account *account;
    const struct ledger *ledger;
    struct site_time *sites;
    struct hash_map places;
    size_t slow_count; /* these two are of the steps that were read */
    size_t fast_count;
    bool failed;
};

static struct map_key key_of(const struct code_site *site, uint32_t number)
{
    if (part_is_model(site->part))
        return MAP_KEY(0, PART_FORWARD);
    if (site->part != PART_USER_CODE && site->part != PART_LOGGING)
        return MAP_KEY(0, site->part);
    if (site->depth == 0)
        return MAP_KEY(0, PART_END + number);
    const struct stack_frame *branch = &site->path[site->branch];
    return MAP_KEY(branch->function_id,
                   site->is_in_loop ? PART_END * branch->line + site->part : -1);
}

static size_t suspect_at(struct inquiry *inquiry, struct map_key key, uint32_t site)
{
    struct suspects *all = inquiry->suspects;
    size_t *place = ARRAY_RESERVE(all->items, all->capacity, all->count + 1)
                        ? hash_map_put(&inquiry->places, key)
                        : NULL;
    inquiry->failed |= !place;
    if (place && *place == 0) {
        all->items[all->count] = (struct suspect){site, site};
        *place = ++all->count;
    }
    return place ? *place : 1;
}

static struct suspect *suspect_of(struct inquiry *inquiry, uint32_t site)
{
    size_t *place = &inquiry->sites[site].suspect;
    if (*place == 0)
        *place = suspect_at(inquiry, key_of(&inquiry->account->sites[site], site), site);
    return &inquiry->suspects->items[*place - 1];
}

/* ---- Sums ---- */

static bool is_seen(const struct ledger *ledger, const struct loop_step *step)
{
    return step->is_read || (step->is_outline && ledger->period > 0);
}

static void count_steps(struct inquiry *inquiry)
{
    const struct ledger *ledger = inquiry->ledger;
    for (size_t index = 0; index < ledger->step_count; index++) {
        const struct loop_step *step = &ledger->steps[index];
        inquiry->suspects->excess += step->is_steady && step->is_slow ? excess_of(step) : 0;
        if (!is_seen(ledger, step))
            continue;
        inquiry->slow_count += step->is_steady && step->is_slow;
        inquiry->fast_count += (step->is_steady || step->is_around) && !step->is_slow;
        inquiry->suspects->read_steps += step->is_steady;
        inquiry->suspects->read_time += step->is_steady ? step->period : 0;
    }
}

static bool begins_slow_stretch(const struct ledger *ledger, size_t first)
{
    for (size_t index = first; index < first + SLOW_STRETCH; index++) {
        if (index >= ledger->step_count || !ledger->steps[index].is_slow)
            return false;
    }
    return true;
}

/* Phases that spans mark have been taken off the step already. */
static bool is_taken_off(const struct inquiry *inquiry, const struct charge *charge,
                         const struct loop_step *step)
{
    return step->phase_time > 0 && inquiry->account->sites[charge->site].is_marked;
}

static void add_charge(struct inquiry *inquiry, const struct charge *charge)
{
    const struct ledger *ledger = inquiry->ledger;
    const struct loop_step *step = ledger_step_of(ledger, charge);
    if (!step || !is_seen(ledger, step))
        return;
    struct site_time *site = &inquiry->sites[charge->site];
    site->time += step->is_steady ? charge->time : 0;
    site->longest = step->is_steady && charge->time > site->longest.time ? *charge : site->longest;
    bool is_slow = charge->step == OUTSIDE_STEPS
                       ? begins_slow_stretch(ledger, (size_t)(step - ledger->steps))
                       : step->is_slow;
    if (is_taken_off(inquiry, charge, step))
        return;
    site->in_fast += !is_slow && (step->is_steady || step->is_around) ? charge->time : 0;
    site->in_slow += is_slow && step->is_steady ? charge->time : 0;
    if (is_slow && step->is_steady && charge->time > site->longest_in_slow.time)
        site->longest_in_slow = *charge;
}

static double usual_of(const struct inquiry *inquiry, int64_t in_fast)
{
    return (double)in_fast / (double)MAX(inquiry->fast_count, 1);
}

static double growth_of(const struct inquiry *inquiry, int64_t in_slow, int64_t in_fast)
{
    return (double)in_slow - (double)inquiry->slow_count * usual_of(inquiry, in_fast);
}

static void add_site(struct inquiry *inquiry, uint32_t number)
{
    const struct site_time *site = &inquiry->sites[number];
    struct suspect *suspect = suspect_of(inquiry, number);
    const struct site_time *grown = &inquiry->sites[suspect->grown_site];
    suspect->time += site->time;
    suspect->in_slow += site->in_slow;
    suspect->in_fast += site->in_fast;
    if (site->time >= inquiry->sites[suspect->site].time) {
        suspect->site = number;
        suspect->ts = site->longest.ts;
    }
    if (growth_of(inquiry, site->in_slow, site->in_fast) >=
        growth_of(inquiry, grown->in_slow, grown->in_fast)) {
        suspect->grown_site = number;
        suspect->grown_ts = site->longest_in_slow.ts;
    }
}

/* Whether its samples fall in slow steps more than chance would have it. Where few steps are fast
 * they cannot show that. It is then enough to explain a third of what was lost, but for the model's
 * own work, which seldom changes: that must take longer than all of a fast step did. */
static bool has_grown(const struct inquiry *inquiry, const struct suspect *suspect)
{
    const struct ledger *ledger = inquiry->ledger;
    double growth = growth_of(inquiry, suspect->in_slow, suspect->in_fast);
    if (ledger->period == 0 || inquiry->fast_count == 0)
        return growth > 0;
    bool is_model = part_is_model(inquiry->account->sites[suspect->site].part);
    double in_slow = (double)suspect->in_slow / (double)ledger->period;
    if (in_slow >= ENOUGH_SAMPLES && inquiry->fast_count < inquiry->slow_count &&
        3 * growth >= (double)inquiry->suspects->excess &&
        (!is_model ||
         (double)suspect->in_slow >= 1.25 * (double)inquiry->slow_count * (double)ledger->usual))
        return true;
    double share =
        (double)inquiry->slow_count / (double)(inquiry->slow_count + inquiry->fast_count);
    double samples = (double)(suspect->in_slow + suspect->in_fast) / (double)ledger->period;
    double deviation = sqrt(samples * share * (1 - share));
    return in_slow > 1.5 && in_slow - samples * share >= (is_model ? 3 : 2) * deviation;
}

/* ---- Step by step ---- */

/* What a suspect may have added to a slow step. One that has not grown on the whole needs two
 * samples more than is usual. On a busy host more work brings more waiting for a CPU, which so
 * counts less. */
static double claim_of(const struct inquiry *inquiry, const struct suspect *suspect,
                       const struct loop_step *step)
{
    enum part part = inquiry->account->sites[suspect->site].part;
    double growth = (double)suspect->in_this_step - usual_of(inquiry, suspect->in_fast);
    double least = MAX(1.5 * (double)inquiry->ledger->period, 0.4 * (double)excess_of(step));
    if (growth <= 0 || !(suspect->has_grown || part_is_phase(part) || growth >= least))
        return 0;
    return part == PART_WAITING_FOR_CPU ? 0.4 * growth : growth;
}

static void count_step(struct inquiry *inquiry, const struct charge *first,
                       const struct charge *end)
{
    for (const struct charge *charge = first; charge < end; charge++)
        suspect_of(inquiry, charge->site)->in_this_step += charge->time;
    for (const struct charge *charge = first; charge < end; charge++) {
        struct suspect *suspect = suspect_of(inquiry, charge->site);
        suspect->step_count += suspect->in_this_step > 0;
        if (suspect->in_this_step > suspect->longest) {
            suspect->longest = suspect->in_this_step;
            suspect->longest_step = first->step;
        }
        suspect->in_this_step = 0;
    }
}

/* Divides a slow step's excess among the suspects of its charges, but for those with under a fifth
 * of the claims, which may have a stray sample. False if none has a claim. */
static bool divide_excess(struct inquiry *inquiry, const struct charge *first,
                          const struct charge *end)
{
    const struct loop_step *step = &inquiry->ledger->steps[first->step];
    const struct charge *charge;
    for (charge = first; charge < end; charge++)
        suspect_of(inquiry, charge->site)->in_this_step +=
            is_taken_off(inquiry, charge, step) ? 0 : charge->time;
    double all = 0;
    for (charge = first; charge < end; charge++) {
        struct suspect *suspect = suspect_of(inquiry, charge->site);
        if (suspect->in_this_step > 0)
            all += suspect->claim = claim_of(inquiry, suspect, step);
        suspect->in_this_step = 0;
    }
    for (charge = first; charge < end; charge++) {
        struct suspect *suspect = suspect_of(inquiry, charge->site);
        double share = suspect->claim > 0 ? suspect->claim / all : 0;
        struct delay delay = {first->step,
                              (int64_t)((share > 0.8 ? 1 : share) * (double)excess_of(step))};
        if (share >= 0.2)
            inquiry->failed |= !delays_add(&suspect->delays, inquiry->ledger, delay);
        suspect->claim = 0;
    }
    return all > 0;
}

static size_t find_most_grown(const struct inquiry *inquiry)
{
    size_t found = NO_SUSPECT;
    double most = 0;
    for (size_t index = 0; index < inquiry->suspects->count; index++) {
        const struct suspect *suspect = &inquiry->suspects->items[index];
        double growth =
            suspect->has_grown ? growth_of(inquiry, suspect->in_slow, suspect->in_fast) : 0;
        found = growth > most ? index : found;
        most = MAX(most, growth);
    }
    return found;
}

/* Whether a slow step may have nothing to show, and still be like the others. */
static bool can_be_missed(const struct ledger *ledger, size_t index)
{
    const struct loop_step *step = &ledger->steps[index];
    if (step->is_outline)
        return ledger->period > 0 &&
               (begins_slow_stretch(ledger, index) ||
                (index >= SLOW_STRETCH && begins_slow_stretch(ledger, index - SLOW_STRETCH)));
    return !step->is_read || 2 * excess_of(step) < 5 * ledger->period;
}

static void share_out_delays(struct inquiry *inquiry, size_t unseen)
{
    const struct ledger *ledger = inquiry->ledger;
    struct suspects *all = inquiry->suspects;
    const struct charge *end = ledger->charges + ledger->charge_count;
    const struct charge *next = ledger->charges;
    size_t most_grown = find_most_grown(inquiry);
    for (int32_t index = 0; (size_t)index < ledger->step_count && !inquiry->failed; index++) {
        const struct loop_step *step = &ledger->steps[index];
        while (next < end && next->step < index)
            next++;
        const struct charge *first = next;
        while (next < end && next->step == index)
            next++;
        bool has_charges = step->is_steady && first < next && is_seen(ledger, step);
        if (has_charges)
            count_step(inquiry, first, next);
        if (!step->is_steady || !step->is_slow ||
            (has_charges && divide_excess(inquiry, first, next)))
            continue;
        size_t owner =
            most_grown != NO_SUSPECT && can_be_missed(ledger, (size_t)index) ? most_grown : unseen;
        inquiry->failed |=
            !delays_add(&all->items[owner].delays, ledger, (struct delay){index, excess_of(step)});
    }
}

bool suspects_find(struct suspects *suspects, const struct account *account,
                   const struct ledger *ledger)
{
    AUTO_FREE struct site_time *sites = calloc(account->site_count, sizeof *sites);
    if (!sites || !ARRAY_RESERVE(suspects->items, suspects->capacity, account->site_count + 1))
        return false;
    struct inquiry inquiry = {suspects, account, ledger, sites, HASH_MAP_OF(size_t)};
    size_t unseen = suspect_at(&inquiry, MAP_KEY(0, PART_NOT_SEEN), SITE_NOT_SEEN) - 1;
    count_steps(&inquiry);
    for (size_t index = 0; index < ledger->charge_count; index++)
        add_charge(&inquiry, &ledger->charges[index]);
    for (uint32_t site = 0; site < account->site_count && !inquiry.failed; site++) {
        if (sites[site].time > 0 || sites[site].in_fast > 0)
            add_site(&inquiry, site);
    }
    for (struct suspect *each = suspects->items; each < suspects->items + suspects->count; each++) {
        each->has_grown = has_grown(&inquiry, each);
        each->usual = (int64_t)usual_of(&inquiry, each->in_fast);
    }
    share_out_delays(&inquiry, unseen);
    for (size_t index = 0; index < suspects->count; index++)
        delays_find_pattern(&suspects->items[index].delays, ledger);
    hash_map_free(&inquiry.places);
    return !inquiry.failed;
}

void suspects_free(struct suspects *suspects)
{
    for (size_t index = 0; index < suspects->count; index++)
        free(suspects->items[index].delays.items);
    free(suspects->items);
    *suspects = (struct suspects){0};
}
