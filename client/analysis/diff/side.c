/* One side's sessions, its ranks and the steps that count; and pairing the ranks of two. */
#include "client/analysis/diff/diff.h"

#include "client/analysis/session/gap_notices.h"
#include "client/profctl/cli/gap_report.h"
#include "client/profctl/cli/messages.h"
#include "schema/session/gaps.h"

#include <inttypes.h>

/* ---- Opening ---- */

static void add_process(struct diff *diff, struct side *side, sqlite3_stmt *row)
{
    int64_t process_id = sqlite3_column_int64(row, 0);
    int64_t number = sqlite3_column_int64(row, 1);
    if (side->rank_count == 0 || side->ranks[side->rank_count - 1].number != number) {
        if (!diff_check_memory(
                diff, ARRAY_RESERVE(side->ranks, side->rank_capacity, side->rank_count + 1)))
            return;
        side->ranks[side->rank_count++] = (struct rank){.number = number, .extent = NO_TIME};
    }
    struct rank *rank = &side->ranks[side->rank_count - 1];
    size_t *place = hash_map_put(&side->rank_of_process, MAP_KEY(process_id, 0));
    if (!diff_check_memory(diff, place && ARRAY_RESERVE(rank->processes, rank->process_capacity,
                                                        rank->process_count + 1)))
        return;
    *place = side->rank_count - 1;
    rank->processes[rank->process_count++] = process_id;
    const struct selection *window = &side->view.session.reader.selection;
    int64_t from = CLAMP(sqlite3_column_int64(row, 2), window->from, window->to);
    int64_t to = CLAMP(sqlite3_column_int64(row, 3), from, window->to);
    rank->extent = (struct time_range){MIN(rank->extent.from, from), MAX(rank->extent.to, to)};
}

static void find_ranks(struct diff *diff, struct side *side)
{
    struct sql *sql = &side->view.session.reader.sql;
    SQL_ROWS rows = SQL_QUERY(sql,
                              "SELECT process_id, coalesce(CAST(rank AS INTEGER), ?), start_ts,"
                              " coalesce(end_ts, last_ts) FROM processes ORDER BY 2, 1",
                              sql_int(NO_RANK));
    while (sql_next(sql, rows))
        add_process(diff, side, rows);
}

static void report_losses(struct side *side)
{
    struct reader *reader = &side->view.session.reader;
    SQL_ROWS pin = reader_pin(reader);
    size_t count = 0;
    AUTO_FREE struct gap *gaps = gaps_find(reader, &reader->selection, &count);
    CLEANUP(string_table_free) struct string_table sentences = {0};
    gaps_find_in_collectors(reader, &reader->selection, &sentences);
    if (count == 0 && sentences.count == 0)
        return;
    say("%c (%s) is incomplete, so its operations may seem to take less than they did:",
        side->letter, side->view.named.data);
    {
        AUTO_NOTICES(notices);
        gaps_report(gaps, count, &notices);
        say_notices(&notices, 0);
    }
    say_gaps(reader, &reader->selection, gaps_report_collectors);
}

int side_open(struct diff *diff, struct side *side, const char *wanted)
{
    side->rank_of_process = HASH_MAP_OF(size_t);
    side->view.needs.margins.first_steps = diff->warmup + 1;
    int status = view_open(&side->view, &side->arguments, wanted);
    status = status != 0 ? status : view_require_session(&side->view);
    if (status != 0)
        return status;
    if (side->view.named.failed)
        return SAY_FAILURE("out of memory");
    view_enable_sql(&side->view);
    report_losses(side);
    find_ranks(diff, side);
    if (side->rank_count == 0 && !side->view.session.reader.sql.error)
        return SAY_FAILURE("there is nothing to compare: no process was recorded in %s%s",
                           side->window.is_given ? "that window of " : "", side->view.named.data);
    return view_check(&side->view);
}

struct rank *side_rank_of(const struct side *side, int64_t process_id)
{
    const size_t *place = hash_map_get(&side->rank_of_process, MAP_KEY(process_id, 0));
    return place ? &side->ranks[*place] : NULL;
}

void side_free(struct side *side)
{
    for (size_t index = 0; index < side->rank_count; index++) {
        free(side->ranks[index].processes);
        free(side->ranks[index].steps);
        free(side->ranks[index].timings);
        free(side->ranks[index].facts);
    }
    free(side->ranks);
    hash_map_free(&side->rank_of_process);
    view_close(&side->view);
}

/* ---- Steps ---- */

/* Only those that are whole in the window. */
static void find_steps(struct diff *diff, struct side *side)
{
    struct reader *reader = &side->view.session.reader;
    const struct window_options *window = &side->window;
    SQL_ROWS rows = SQL_QUERY(
        &reader->sql,
        "SELECT own.process_id, own.ts, own.ts + own.dur, own.step, warmup,"
        " own.ts - prior.ts - prior.dur, own.step - prior.step FROM step_times AS own"
        " LEFT JOIN main.steps AS prior ON prior.process_id = own.process_id AND prior.ts ="
        "  (SELECT max(ts) FROM main.steps WHERE process_id = own.process_id AND ts < own.ts)"
        " WHERE +own.step BETWEEN ? AND ? AND +own.ts >= ? AND own.ts + own.dur <= ?",
        sql_int(window->has_steps ? window->first_step : INT64_MIN),
        sql_int(window->has_steps ? window->last_step : INT64_MAX), sql_int(reader->selection.from),
        sql_int(reader->selection.to));
    int64_t process_id = 0;
    int64_t steady_ts = 0;
    while (sql_next(&reader->sql, rows)) {
        if (diff->warmup >= 0 && process_id != sqlite3_column_int64(rows, 0))
            steady_ts = SQL_INT(
                &reader->sql, INT64_MAX,
                "SELECT ts FROM main.steps WHERE process_id = ? ORDER BY ts LIMIT 1 OFFSET ?",
                sql_int(sqlite3_column_int64(rows, 0)), sql_int(diff->warmup));
        process_id = sqlite3_column_int64(rows, 0);
        struct step step = {sqlite3_column_int64(rows, 1), sqlite3_column_int64(rows, 2),
                            sqlite3_column_int64(rows, 3), sqlite3_column_int64(rows, 5),
                            sqlite3_column_int64(rows, 6)};
        step.is_warmup = diff->warmup >= 0 ? step.from < steady_ts : sqlite3_column_int(rows, 4);
        struct rank *rank = side_rank_of(side, process_id);
        if (!rank || !diff_check_memory(diff, ARRAY_RESERVE(rank->steps, rank->step_capacity,
                                                            rank->step_count + 1)))
            continue;
        rank->steps[rank->step_count++] = step;
        side->step_count++;
        side->warmup_count += step.is_warmup;
    }
}

/* Gives the number of steps that were dropped for running beside another. */
static size_t keep_steps(struct rank *rank, bool keeps_warmup)
{
    if (rank->step_count == 0)
        return 0;
    qsort(rank->steps, rank->step_count, sizeof *rank->steps, compare_int64);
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
static void include_gaps(struct side *side, struct rank *rank)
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
        side->gap_time += (double)step->gap;
        side->step_time += (double)(step->to - step->from);
    }
}

int side_choose_steps(struct diff *diff, struct side *side)
{
    find_steps(diff, side);
    if (side->step_count > 0 && side->warmup_count == side->step_count && diff->warmup >= 0)
        return SAY_FAILURE("--warmup %" PRId64 " leaves none of the steps of %c (%s); give fewer",
                           diff->warmup, side->letter, side->view.named.data);
    /* A window that is mostly warm-up was chosen for that. */
    bool keeps_warmup = diff->warmup < 0 && 2 * side->warmup_count > side->step_count;
    if (keeps_warmup) {
        diff_note(diff, "Most of %c's steps are among the first, so its warm-up is not left out.",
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
        diff_note(diff,
                  "In %c, processes of one rank go through steps side by side, and count as one; "
                  "choose among them with --job, --host or --pid.",
                  side->letter);
    return view_check(&side->view);
}

/* ---- Pairs ---- */

static const struct rank *find_rank(const struct side *side, int64_t number)
{
    return bsearch(&number, side->ranks, side->rank_count, sizeof *side->ranks, compare_int64);
}

static void add_rank_row(struct diff *diff, const char *name, size_t side, int64_t *ranks,
                         size_t count)
{
    if (count == 0)
        return;
    int key = diff_key(diff, (struct key){SECTION_RANK, text_of(""), text_of(name)});
    struct row *row = diff_add_row(diff, key, ranks, count);
    if (row)
        row->verdict = side == 0 ? "only in A" : "only in B";
}

static void add_lone_ranks(struct diff *diff, size_t index)
{
    const struct side *side = &diff->sides[index];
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
    const struct side *a = &diff->sides[0];
    const struct side *b = &diff->sides[1];
    diff->pairs = calloc(a->rank_count, sizeof *diff->pairs);
    if (!diff_check_memory(diff, diff->pairs))
        return;
    if (a->rank_count == 1 && b->rank_count == 1) {
        diff->pairs[diff->pair_count++] = (struct pair){a->ranks, b->ranks};
        if (a->ranks->number != b->ranks->number)
            diff_note(diff, "A and B have one rank each, but not the same one.");
        return;
    }
    for (const struct rank *rank = a->ranks; rank < a->ranks + a->rank_count; rank++) {
        const struct rank *other = find_rank(b, rank->number);
        if (other)
            diff->pairs[diff->pair_count++] = (struct pair){rank, other};
    }
    add_lone_ranks(diff, 0);
    add_lone_ranks(diff, 1);
    if (diff->pair_count == 0)
        diff_note(diff, "A and B have no rank in common, so nothing else was compared.");
}
