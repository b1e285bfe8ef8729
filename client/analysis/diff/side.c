/* One side's ranks and the steps that count; and pairing the ranks of two. */
#include "client/analysis/diff/stages.h"

/* ---- Ranks ---- */

static void add_process(struct diff *diff, struct diff_side *side, sqlite3_stmt *row)
{
    int64_t process_id = sqlite3_column_int64(row, 0);
    int64_t number = sqlite3_column_int64(row, 1);
    if (side->rank_count == 0 || side->ranks[side->rank_count - 1].number != number) {
        struct rank next = {.number = number, .extent = NO_TIME};
        if (!diff_check_memory(
                diff, ARRAY_PUSH(side->ranks, side->rank_capacity, side->rank_count, next)))
            return;
        side->numbered_ranks += number != NO_RANK;
        side->first_rank = side->ranks[0].number;
    }
    struct rank *rank = &side->ranks[side->rank_count - 1];
    size_t *place = hash_map_put(&side->rank_of_process, MAP_KEY(process_id, 0));
    if (!diff_check_memory(diff, place && ARRAY_PUSH(rank->processes, rank->process_capacity,
                                                     rank->process_count, process_id)))
        return;
    *place = side->rank_count - 1;
    const struct selection *window = side->input.selection;
    int64_t from = CLAMP(sqlite3_column_int64(row, 2), window->from, window->to);
    int64_t to = CLAMP(sqlite3_column_int64(row, 3), from, window->to);
    rank->extent = (struct time_range){MIN(rank->extent.from, from), MAX(rank->extent.to, to)};
}

void side_find_ranks(struct diff *diff, struct diff_side *side)
{
    struct sql *sql = side_sql(side);
    SQL_FOR_EACH (rows, sql,
                  "SELECT process_id, coalesce(CAST(rank AS INTEGER), ?), start_ts,"
                  " coalesce(end_ts, last_ts) FROM processes ORDER BY 2, 1",
                  sql_int(NO_RANK))
        add_process(diff, side, rows);
}

struct rank *side_rank_of(const struct diff_side *side, int64_t process_id)
{
    const size_t *place = hash_map_get(&side->rank_of_process, MAP_KEY(process_id, 0));
    return place ? &side->ranks[*place] : NULL;
}

/* ---- Steps ---- */

/* Only those that are whole in the window. */
static void find_steps(struct diff *diff, struct diff_side *side)
{
    struct sql *sql = side_sql(side);
    const struct window *window = side->input.window;
    int64_t process_id = 0;
    int64_t steady_ts = 0;
    SQL_FOR_EACH (rows, sql,
                  "SELECT process_id, ts, ts + dur, step, warmup, gap, stride FROM step_gaps"
                  " WHERE +step BETWEEN ? AND ? AND +ts >= ? AND ts + dur <= ?",
                  sql_int(window->has_steps ? window->first_step : INT64_MIN),
                  sql_int(window->has_steps ? window->last_step : INT64_MAX),
                  sql_int(side->input.selection->from), sql_int(side->input.selection->to)) {
        if (diff->warmup >= 0 && process_id != sqlite3_column_int64(rows, 0))
            steady_ts = SQL_INT(
                sql, INT64_MAX,
                "SELECT ts FROM main.steps WHERE process_id = ? ORDER BY ts LIMIT 1 OFFSET ?",
                sql_int(sqlite3_column_int64(rows, 0)), sql_int(diff->warmup));
        process_id = sqlite3_column_int64(rows, 0);
        struct step step = {sqlite3_column_int64(rows, 1), sqlite3_column_int64(rows, 2),
                            sqlite3_column_int64(rows, 3), sqlite3_column_int64(rows, 5),
                            sqlite3_column_int64(rows, 6), process_id};
        step.is_warmup = diff->warmup >= 0 ? step.from < steady_ts : sqlite3_column_int(rows, 4);
        struct rank *rank = side_rank_of(side, process_id);
        if (!rank || !diff_check_memory(diff, ARRAY_PUSH(rank->steps, rank->step_capacity,
                                                         rank->step_count, step)))
            continue;
        side->step_count++;
        side->warmup_count += step.is_warmup;
    }
}

/* Gives the number of steps that were dropped for running beside another. */
static size_t keep_steps(struct rank *rank, bool keeps_warmup)
{
    ARRAY_SORT(rank->steps, rank->step_count, compare_int64);
    size_t kept = 0;
    size_t overlapping = 0;
    for (size_t index = 0; index < rank->step_count; index++) {
        struct step step = rank->steps[index];
        if (step.is_warmup && !keeps_warmup)
            continue;
        if (kept > 0 && step.from < rank->steps[kept - 1].to)
            overlapping++;
        else
            rank->steps[kept++] = step;
    }
    rank->step_count = kept;
    return overlapping;
}

/* What a loop does between steps, such as loading, counts for the step after it. Where the numbers
 * skip more than they usually do, steps went unrecorded, and that time is no one step's. */
static void include_gaps(struct diff_side *side, struct rank *rank)
{
    int64_t least_stride = INT64_MAX;
    for (size_t index = 0; index < rank->step_count; index++) {
        if (rank->steps[index].stride > 0)
            least_stride = MIN(least_stride, rank->steps[index].stride);
    }
    for (size_t index = 0; index < rank->step_count; index++) {
        struct step *step = &rank->steps[index];
        int64_t room = index > 0 ? step->from - step[-1].to : INT64_MAX;
        step->gap = step->stride > least_stride ? 0 : CLAMP(step->gap, 0, room);
        step->from -= step->gap;
        side->first_step = MIN(side->first_step, step->number);
        side->last_step = MAX(side->last_step, step->number);
        side->gap_time += (double)step->gap;
        side->step_time += (double)(step->to - step->from);
    }
}

bool diff_choose_steps(struct diff *diff)
{
    struct diff_side *side = &diff->sides[diff->side_count - 1];
    find_steps(diff, side);
    if (side->step_count > 0 && side->warmup_count == side->step_count && diff->warmup >= 0)
        return false;
    /* A window that is mostly warm-up was chosen for that. */
    bool keeps_warmup = diff->warmup < 0 && 2 * side->warmup_count > side->step_count;
    if (keeps_warmup) {
        NOTICE(&diff->notes,
               "Most of %c's steps are among the first, so its warm-up is not left out.",
               side->letter);
        side->warmup_count = 0;
    }
    size_t overlapping = 0;
    side->step_count = 0;
    for (size_t index = 0; index < side->rank_count; index++) {
        overlapping += keep_steps(&side->ranks[index], keeps_warmup);
        include_gaps(side, &side->ranks[index]);
        side->step_count += side->ranks[index].step_count;
    }
    if (overlapping > 0)
        NOTICE(&diff->notes,
               "In %c, processes of one rank go through steps side by side, and count as one; "
               "choose among them with --job, --host or --pid.",
               side->letter);
    return true;
}

/* ---- Pairs ---- */

static const struct rank *find_rank(const struct diff_side *side, int64_t number)
{
    return bsearch(&number, side->ranks, side->rank_count, sizeof *side->ranks, compare_int64);
}

static void add_rank_row(struct diff *diff, const char *name, size_t side, int64_t *ranks,
                         size_t count)
{
    if (count == 0)
        return;
    int key = diff_key(diff, (struct key){SECTION_RANK, text_of(""), text_of(name)});
    struct diff_row *row = diff_add_row(diff, key, ranks, count);
    if (row)
        row->verdict = side == 0 ? "only in A" : "only in B";
}

static void add_lone_ranks(struct diff *diff, size_t index)
{
    const struct diff_side *side = &diff->sides[index];
    AUTO_FREE int64_t *lone = calloc(side->rank_count, sizeof *lone);
    AUTO_FREE int64_t *stepping = calloc(side->rank_count, sizeof *stepping);
    if (!diff_check_memory(diff, lone && stepping))
        return;
    size_t lone_count = 0;
    size_t stepping_count = 0;
    for (const struct rank *rank = side->ranks; rank < side->ranks + side->rank_count; rank++) {
        const struct rank *other = find_rank(&diff->sides[1 - index], rank->number);
        if (!other)
            lone[lone_count++] = rank->number;
        else if (diff->is_by_step && rank->step_count > 0 && other->step_count == 0)
            stepping[stepping_count++] = rank->number;
    }
    add_rank_row(diff, "processes", index, lone, lone_count);
    add_rank_row(diff, "steps", index, stepping, stepping_count);
}

/* Two sides of one rank each are compared whatever those are, so a rank can be held against
 * another. */
void diff_pair_ranks(struct diff *diff)
{
    const struct diff_side *a = &diff->sides[0];
    const struct diff_side *b = &diff->sides[1];
    diff->pairs = calloc(a->rank_count, sizeof *diff->pairs);
    if (!diff_check_memory(diff, diff->pairs))
        return;
    if (a->rank_count == 1 && b->rank_count == 1) {
        diff->pairs[diff->pair_count++] = (struct rank_pair){a->ranks, b->ranks};
        if (a->ranks->number != b->ranks->number)
            NOTICE(&diff->notes, "A and B have one rank each, but not the same one.");
        return;
    }
    for (const struct rank *rank = a->ranks; rank < a->ranks + a->rank_count; rank++) {
        const struct rank *other = find_rank(b, rank->number);
        if (other)
            diff->pairs[diff->pair_count++] = (struct rank_pair){rank, other};
    }
    add_lone_ranks(diff, 0);
    add_lone_ranks(diff, 1);
    if (diff->pair_count == 0)
        NOTICE(&diff->notes, "A and B have no rank in common, so nothing else was compared.");
}
