/* The rows that add up to a step's change: the parts of the account, and within the user's code and
 * logging each function. Like the step's row they are means over its ranks. */
#include "client/analysis/diff/stages.h"

#include <math.h>

/* These are shares of the step's change. A part is too small for a row below the first. While the
 * rest is above the second, parts that are within the noise get rows too, if they reach the third.
 */
#define LEAST_SHARE 0.01
#define MOST_SHARE_OF_REST 0.10
#define LEAST_SHARE_OF_NOISY 0.05

/* A few long steps are noise to the step's verdict, but so much of a step is explained anyway. */
#define LARGE_CHANGE 0.25

/* A rank is named if it changed this many times as much as the mean. */
#define FACTOR_OF_FOREMOST 1.5

enum {
    WHOLE_PART = -1 /* for a key */
};

/* A part's time in one function, on the two sides of one rank. Either may be NULL. */
struct match {
    const struct share *shares[2];
};

/* What may become a row. */
struct item {
    enum part part;
    double times[2];
    double error;
    enum judgement judgement;
    bool is_chosen;
    /* Where it grew most, and where it shrank most. */
    struct extreme {
        double of_function;
        int key;
        int32_t line;
        double of_rank;
        int64_t rank;
    } extremes[2];
};

struct explanation {
    struct diff *diff;
    struct hash_map items; /* by part and key */
    int64_t *ranks;
    size_t rank_count;
    double change; /* the step's */
};

static bool is_by_function(enum part part)
{
    return part == PART_USER_CODE || part == PART_LOGGING;
}

static double change_in(const struct item *item)
{
    return item->times[1] - item->times[0];
}

static double time_of(const struct share *share, size_t steps)
{
    double time = 0;
    for (size_t block = 0; share && block < MOST_BLOCKS; block++)
        time += share->times[block];
    return time / (double)steps;
}

/* ---- One rank ---- */

/* A's function goes by its partner's key. */
static int key_in_b(const struct rank *a, int key)
{
    for (size_t index = 0; index < a->function_count; index++) {
        if (a->functions[index].timing.key == key && a->functions[index].partner)
            return a->functions[index].partner->timing.key;
    }
    return key;
}

static void match_shares(struct diff *diff, const struct rank_pair *pair, struct hash_map *matches)
{
    for (size_t side = 0; side < 2; side++) {
        const struct rank *rank = side ? pair->b : pair->a;
        for (size_t index = 0; index < rank->share_count; index++) {
            const struct share *share = &rank->shares[index];
            int key = side ? share->key : key_in_b(rank, share->key);
            struct match *match = hash_map_put(matches, MAP_KEY(share->part, key));
            if (diff_check_memory(diff, match))
                match->shares[side] = share;
        }
    }
}

static void note_function(struct item *item, int key, const struct match *match, double change)
{
    const struct share *a = match->shares[0];
    const struct share *b = match->shares[1];
    struct extreme *extreme = &item->extremes[change < 0];
    if (fabs(change) <= extreme->of_function)
        return;
    extreme->of_function = fabs(change);
    extreme->key = key;
    extreme->line = a && b && change > 0 ? line_that_grew_most(a->lines, b->lines)
                                         : hottest_line((b ? b : a)->lines);
}

/* The two sides of an item on one rank. */
struct item_sums {
    double times[2][MOST_BLOCKS];
    double sampling_variances[2];
};

static void add_match(struct item_sums *sums, const struct match *match)
{
    for (size_t side = 0; side < 2; side++) {
        const struct share *share = match->shares[side];
        for (size_t block = 0; share && block < MOST_BLOCKS; block++)
            sums->times[side][block] += share->times[block];
        sums->sampling_variances[side] += share ? share->sampling_variance : 0;
    }
}

static void add_rank_to_item(struct explanation *explanation, const struct rank_pair *pair,
                             const struct item_sums *sums, struct item *item)
{
    const struct diff *diff = explanation->diff;
    struct change change = {
        pair->a->number,
        timing_of_estimate(sums->times[0], sums->sampling_variances[0], steps_of(diff, pair->a)),
        timing_of_estimate(sums->times[1], sums->sampling_variances[1], steps_of(diff, pair->b))};
    change_judge_estimate(diff, pair, &change);
    if (pair->a->has_even_shares || pair->b->has_even_shares)
        change.error = -1;
    double count = (double)explanation->rank_count;
    item->times[0] += change.a.time / count;
    item->times[1] += change.b.time / count;
    item->error = MIN(item->error, change.error) < 0 ? -1 : item->error + change.error / count;
    item->judgement = MAX(item->judgement, change.judgement);
    double amount = change.b.time - change.a.time;
    struct extreme *extreme = &item->extremes[amount < 0];
    if (fabs(amount) > extreme->of_rank) {
        extreme->of_rank = fabs(amount);
        extreme->rank = change.rank;
    }
}

static void add_rank(struct explanation *explanation, const struct rank_pair *pair)
{
    struct diff *diff = explanation->diff;
    CLEANUP(hash_map_free) struct hash_map matches = HASH_MAP_OF(struct match);
    CLEANUP(hash_map_free) struct hash_map by_item = HASH_MAP_OF(struct item_sums);
    match_shares(diff, pair, &matches);
    MAP_FOR_EACH (struct match, entry, &matches) {
        enum part part = (enum part)entry.key.first;
        int key = (int)entry.key.second;
        struct map_key name = MAP_KEY(part, is_by_function(part) ? key : WHOLE_PART);
        struct item_sums *sums = hash_map_put(&by_item, name);
        struct item *item = hash_map_put(&explanation->items, name);
        if (!diff_check_memory(diff, sums && item))
            return;
        item->part = part;
        add_match(sums, entry.value);
        note_function(item, key, entry.value,
                      time_of(entry.value->shares[1], steps_of(diff, pair->b)) -
                          time_of(entry.value->shares[0], steps_of(diff, pair->a)));
    }
    MAP_FOR_EACH (struct item_sums, entry, &by_item)
        add_rank_to_item(explanation, pair, entry.value,
                         hash_map_get(&explanation->items, entry.key));
}

/* ---- Rows ---- */

static bool deserves_row(const struct explanation *explanation, const struct item *item,
                         double rest)
{
    double whole = fabs(explanation->change);
    if (item->judgement == CHANGED && fabs(change_in(item)) >= LEAST_SHARE * whole)
        return true;
    return fabs(rest) > MOST_SHARE_OF_REST * whole && change_in(item) * rest > 0 &&
           fabs(change_in(item)) >= LEAST_SHARE_OF_NOISY * whole;
}

/* The largest of the clear ones, and then of the others. NULL if no more deserves a row. */
static struct item *choose_next(struct explanation *explanation, double rest)
{
    struct item *best = NULL;
    MAP_FOR_EACH (struct item, entry, &explanation->items) {
        struct item *item = entry.value;
        if (item->is_chosen || !deserves_row(explanation, item, rest))
            continue;
        int order = best ? COMPARE(item->judgement == CHANGED, best->judgement == CHANGED) : 1;
        if (order > 0 || (order == 0 && fabs(change_in(item)) > fabs(change_in(best))))
            best = item;
    }
    return best;
}

static struct diff_row *add_row(struct explanation *explanation, size_t step_row, int key)
{
    struct diff_row *row =
        diff_add_row(explanation->diff, key, explanation->ranks, explanation->rank_count);
    if (row) {
        row->section = SECTION_PART;
        row->step_row = step_row;
    }
    return row;
}

static void fill_row(struct diff_row *row, const struct item *item)
{
    const struct extreme *extreme = &item->extremes[change_in(item) < 0];
    row->part = item->part;
    for (size_t side = 0; side < 2; side++) {
        row->times[side] = round(item->times[side]);
        row->counts[side] = item->times[side] > 0;
    }
    row->error = item->error;
    row->line = extreme->line;
    row->weight = fabs(change_in(item));
    row->is_difference = item->judgement == CHANGED;
    row->verdict = verdict_of(row, item->judgement);
    row->foremost_rank = extreme->rank;
    row->has_foremost_rank = row->is_difference && extreme->rank != NO_RANK &&
                             extreme->of_rank > FACTOR_OF_FOREMOST * row->weight;
}

/* What is left only from rounding goes to the longest row. */
static void add_rest(struct explanation *explanation, size_t step_row, size_t first, double *rest)
{
    struct diff *diff = explanation->diff;
    for (size_t side = 0; side < 2 && first < diff->row_count; side++) {
        struct diff_row *longest = &diff->rows[first];
        for (struct diff_row *row = longest; row < diff->rows + diff->row_count; row++)
            longest = row->times[side] > longest->times[side] ? row : longest;
        if (rest[side] <= (double)(diff->row_count - first)) {
            longest->times[side] += rest[side];
            rest[side] = 0;
        }
    }
    struct diff_row *row =
        rest[0] + rest[1] > 0
            ? add_row(explanation, step_row, diff_key(diff, (struct key){SECTION_PART}))
            : NULL;
    if (!row)
        return;
    memcpy(row->times, rest, sizeof row->times);
    row->part = PART_END;
    row->error = row->weight = -1;
    row->is_difference = false;
    row->verdict = "not listed";
}

static void add_rows(struct explanation *explanation, size_t step_row)
{
    struct diff *diff = explanation->diff;
    const double *whole = diff->rows[step_row - 1].times;
    double rest[] = {round(whole[0]), round(whole[1])};
    size_t first = diff->row_count;
    for (struct item *item; diff->row_count - first < diff->most_parts &&
                            (item = choose_next(explanation, rest[1] - rest[0]));) {
        item->is_chosen = true;
        struct diff_row *row =
            add_row(explanation, step_row, item->extremes[change_in(item) < 0].key);
        if (!row)
            return;
        fill_row(row, item);
        rest[0] -= row->times[0];
        rest[1] -= row->times[1];
    }
    add_rest(explanation, step_row, first, rest);
}

static void explain(struct diff *diff, size_t step_row, int64_t *ranks)
{
    const struct diff_row *step = &diff->rows[step_row - 1];
    struct explanation explanation = {diff, HASH_MAP_OF(struct item), ranks,
                                      .change = step->times[1] - step->times[0]};
    if (!step->is_difference && fabs(explanation.change) <= LARGE_CHANGE * step->times[0])
        return;
    const struct rank_pair *end = diff->pairs + diff->pair_count;
    for (const struct rank_pair *pair = diff->pairs; pair < end; pair++) {
        if (pair->step_row == step_row)
            ranks[explanation.rank_count++] = pair->a->number;
    }
    for (const struct rank_pair *pair = diff->pairs; pair < end; pair++) {
        if (pair->step_row == step_row && pair->a->share_count > 0 && pair->b->share_count > 0)
            add_rank(&explanation, pair);
    }
    if (explanation.items.count > 0 && !diff->lacks_memory)
        add_rows(&explanation, step_row);
    hash_map_free(&explanation.items);
}

void diff_explain_steps(struct diff *diff)
{
    AUTO_FREE int64_t *ranks = calloc(diff->pair_count + 1, sizeof *ranks);
    if (!diff_check_memory(diff, ranks))
        return;
    for (size_t index = 0; index < diff->row_count && diff->rows[index].section == SECTION_STEP;
         index++)
        explain(diff, index + 1, ranks);
}
