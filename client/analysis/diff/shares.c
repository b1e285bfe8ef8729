/* Each rank's account, over the very steps that are compared. */
#include "client/analysis/diff/stages.h"

#include "client/analysis/account/account.h"

#include <math.h>

struct taking {
    struct diff *diff;
    struct account account;
    struct rank *rank;
    struct hash_map places; /* of the rank's shares, by part and key; from 1 */
};

/* When a site's time was spent. How much it is, only its entries say. */
struct site_shape {
    double times[MOST_BLOCKS];
    double total;
    int64_t visits;
};

static int compare_ends(const void *end, const void *step)
{
    return COMPARE(*(const int64_t *)end, ((const struct step *)step)->to);
}

static const struct step *step_ending_at(const struct rank *rank, int64_t end)
{
    if (!rank || rank->step_count == 0)
        return NULL;
    return bsearch(&end, rank->steps, rank->step_count, sizeof *rank->steps, compare_ends);
}

static bool choose_step(const void *side, int64_t process_id, struct loop_step *step)
{
    const struct step *own = step_ending_at(side_rank_of(side, process_id), step->ts + step->dur);
    if (!own || own->from + own->gap != step->ts)
        return false;
    step->ts = own->from;
    step->dur = step->period = own->to - own->from;
    return true;
}

/* Good until the next call. NULL if memory ran out. */
static struct share *share_of(struct taking *taking, enum part part, struct stack_frame frame)
{
    struct rank *rank = taking->rank;
    struct key name = {SECTION_FUNCTION, frame.file, frame.function};
    if (frame.file.size == 0)
        name = (struct key){SECTION_OPERATION, frame.file, without_serial_number(frame.function)};
    int key = diff_key(taking->diff, name);
    size_t *place =
        key >= 0 && ARRAY_RESERVE(rank->shares, rank->share_capacity, rank->share_count + 1)
            ? hash_map_put(&taking->places, MAP_KEY(part, key))
            : NULL;
    if (!diff_check_memory(taking->diff, place))
        return NULL;
    if (*place == 0) {
        rank->shares[rank->share_count] = (struct share){part, key};
        *place = ++rank->share_count;
    }
    return &rank->shares[*place - 1];
}

/* Negative if it is in no step that counts. */
static int block_of_charge(const struct taking *taking, const struct ledger *ledger,
                           const struct charge *charge)
{
    const struct rank *rank = taking->rank;
    if (!taking->diff->is_by_step)
        return charge->ts >= ledger->range.from && charge->ts < ledger->range.to ? 0 : -1;
    if (charge->step == OUTSIDE_STEPS)
        return -1;
    const struct loop_step *step = &ledger->steps[charge->step];
    const struct step *own = step_ending_at(rank, step->ts + step->period);
    return own ? (int)block_of((size_t)(own - rank->steps), rank->step_count) : -1;
}

static void find_shapes(const struct taking *taking, const struct ledger *ledger,
                        struct site_shape *shapes)
{
    for (size_t index = 0; index < ledger->charge_count; index++) {
        const struct charge *charge = &ledger->charges[index];
        int block = block_of_charge(taking, ledger, charge);
        if (block < 0)
            continue;
        shapes[charge->site].times[block] += (double)charge->time;
        shapes[charge->site].total += (double)charge->time;
        shapes[charge->site].visits++;
    }
}

static void spread_evenly(struct share *share, double time, size_t steps)
{
    for (size_t block = 0; block < MIN(steps, MOST_BLOCKS); block++)
        share->times[block] += time * (double)block_size(block, steps) / (double)steps;
}

/* Each visit to a site is measured to within a period, and none takes less than one sample. */
static void add_entry(struct taking *taking, const struct ledger *ledger, uint32_t number,
                      double time, const struct site_shape *shape)
{
    const struct code_site *site = &taking->account.sites[number];
    struct share *share = time > 0 ? share_of(taking, site->part, site->frame) : NULL;
    if (!share)
        return;
    if (shape->total == 0)
        spread_evenly(share, time, steps_of(taking->diff, taking->rank));
    for (size_t block = 0; block < MOST_BLOCKS && shape->total > 0; block++)
        share->times[block] += time * (shape->times[block] / shape->total);
    double period = (double)ledger->period;
    double visited = shape->visits > 0 ? (double)shape->visits * period : time;
    share->sampling_variance += fmin(time, visited) * period;
    hot_lines_add(share->lines, site->frame.line, time);
}

/* The blocks of steps that were not read, or have only an outline, would pass for noise. */
static bool is_all_read(const struct ledger *ledger)
{
    for (size_t index = 0; index < ledger->step_count; index++) {
        if (!ledger->steps[index].is_read)
            return false;
    }
    return true;
}

static void add_ledger(struct taking *taking, struct ledger *ledger)
{
    struct account *account = &taking->account;
    ledger_hold(account, ledger);
    AUTO_FREE struct site_shape *shapes = calloc(account->site_count, sizeof *shapes);
    if (!diff_check_memory(taking->diff, shapes) || !shapes)
        return;
    taking->rank->has_even_shares |= taking->diff->is_by_step && !is_all_read(ledger);
    if (!taking->rank->has_even_shares)
        find_shapes(taking, ledger, shapes);
    for (size_t index = 0; index < ledger->entry_count; index++) {
        const struct ledger_entry *entry = &ledger->entries[index];
        add_entry(taking, ledger, entry->site,
                  (double)(taking->diff->is_by_step ? entry->steady : entry->time),
                  &shapes[entry->site]);
    }
    ledger_let_go(account, ledger);
}

/* Without steps a rank may have several programs, of which one at a time counts. */
static void take_rank(struct taking *taking, const struct diff_side *side, struct rank *rank)
{
    size_t steps = steps_of(taking->diff, rank);
    int64_t taken = 0;
    struct time_range busy = NO_TIME;
    taking->rank = rank;
    for (size_t index = 0; index < taking->account.count && steps > 0; index++) {
        struct ledger *ledger = &taking->account.ledgers[index];
        int64_t time = taking->diff->is_by_step ? ledger->steady_time : ledger_time(ledger);
        if (side_rank_of(side, ledger->process_id) != rank || time == 0 ||
            (!taking->diff->is_by_step && ledger->range.from < busy.to &&
             ledger->range.to > busy.from))
            continue;
        add_ledger(taking, ledger);
        taken += time;
        busy =
            (struct time_range){MIN(busy.from, ledger->range.from), MAX(busy.to, ledger->range.to)};
    }
    double unseen = rank->whole.time * (double)steps - (double)taken;
    struct share *share =
        taken > 0 && unseen >= 1 ? share_of(taking, PART_NOT_SEEN, (struct stack_frame){0}) : NULL;
    if (share)
        spread_evenly(share, unseen, steps);
    for (size_t index = 0; index < rank->share_count; index++)
        hot_lines_complete(rank->shares[index].lines, steps);
    hash_map_free(&taking->places);
}

static bool has_samples(const struct diff_side *side)
{
    unsigned recorded = 0;
    for (size_t index = 0; index < side->rank_count; index++)
        recorded |= side->ranks[index].recorded;
    return recorded & 1U << SECTION_FUNCTION;
}

void side_take_account(struct diff *diff, struct diff_side *side)
{
    struct selection selection = selection_of_steps(diff, side);
    if (selection.category_count > 0)
        return;
    /* One side's functions cannot be held against the other's spans. */
    struct account_terms terms = {!has_samples(&diff->sides[0]) || !has_samples(&diff->sides[1]),
                                  diff->is_by_step ? choose_step : NULL, side};
    struct taking taking = {diff, .places = HASH_MAP_OF(size_t)};
    account_find_on_terms(&taking.account, &side->input.session->reader, &selection, terms);
    for (size_t index = 0; index < side->rank_count && !side_sql(side)->error; index++)
        take_rank(&taking, side, &side->ranks[index]);
    account_free(&taking.account);
}
