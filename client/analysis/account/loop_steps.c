/* A ledger's steps, and charging time to them. */
#include "client/analysis/account/books.h"

enum {
    LEAST_TRAINING = 5 /* steps */
};

#define STEP_COLUMNS "SELECT step, ts, dur, open FROM main.steps WHERE process_id = ?1"

/* From the step that is running at `from` on. `is_steady` says for now whether it has ended. */
static void read_rows(struct account *account, struct ledger *ledger, int64_t steps_around)
{
    struct sql *sql = &account->books->reader->sql;
    struct sql_value process = sql_int(ledger->process_id);
    int64_t from = SQL_INT(sql, INT64_MIN,
                           "SELECT ts FROM main.steps WHERE process_id = ? AND ts <= ?"
                           " ORDER BY ts DESC LIMIT 1 OFFSET ?",
                           process, sql_int(ledger->range.from), sql_int(steps_around));
    int64_t to = SQL_INT(sql, INT64_MAX,
                         "SELECT ts FROM main.steps WHERE process_id = ? AND ts >= ?"
                         " ORDER BY ts LIMIT 1 OFFSET ?",
                         process, sql_int(ledger->range.to), sql_int(steps_around));
    ledger->step_count = 0;
    SQL_FOR_EACH (rows, sql, STEP_COLUMNS " AND ts BETWEEN ?2 AND ?3 ORDER BY ts", process,
                  sql_int(from), sql_int(to)) {
        struct loop_step step = {sqlite3_column_int64(rows, 0), sqlite3_column_int64(rows, 1),
                                 sqlite3_column_int64(rows, 2),
                                 .is_steady = !sqlite3_column_int(rows, 3)};
        books_check(account,
                    ARRAY_PUSH(ledger->steps, ledger->step_capacity, ledger->step_count, step));
    }
}

/* Where the numbers begin again, another training follows, and the time between is of neither. */
static void set_period(struct loop_step *step, bool is_last, int64_t window_end)
{
    const struct loop_step *next = step + 1;
    bool is_followed = !is_last && next->number >= step->number &&
                       (next->ts <= window_end || step->ts + step->dur > window_end);
    step->period = is_followed ? next->ts - step->ts : step->dur;
}

/* The account of a diff moves a step's start back over the gap before it, so its middle tells. */
static void note_thinning(struct reader *reader, int64_t process_id, struct loop_step *step)
{
    int64_t middle = step->ts + step->dur / 2;
    step->is_thinned =
        reader_keeping_of(reader, process_id, middle, step->ts + step->dur) == KEPT_THINNED;
    step->is_singled_out = reader_end_of_unusual(reader, process_id, middle) > middle;
}

static void leave_out_holes(struct account *account, struct ledger *ledger)
{
    SQL_FOR_EACH (rows, &account->books->reader->sql,
                  "SELECT ts, end_ts, reason = 'outline_only', reason = 'thinned' FROM holes"
                  " WHERE process_id = ? AND NOT is_of_gpu",
                  sql_int(ledger->process_id)) {
        int64_t from = sqlite3_column_int64(rows, 0);
        int64_t to = sqlite3_column_int64(rows, 1);
        bool is_outline = sqlite3_column_int(rows, 2);
        for (size_t index = ledger_first_step_after(ledger, from);
             index < ledger->step_count && ledger->steps[index].ts < to; index++) {
            struct loop_step *step = &ledger->steps[index];
            if (sqlite3_column_int(rows, 3)) {
                note_thinning(account->books->reader, ledger->process_id, step);
                continue;
            }
            step->is_outline |= is_outline;
            step->is_steady &= is_outline;
            step->is_around &= is_outline;
        }
    }
}

/* One whose optimizer is replaced every few steps is still one. */
static void begin_training(struct ledger *ledger, size_t index, size_t *latest)
{
    if (index >= ledger->step_count || index < *latest + LEAST_TRAINING)
        return;
    ledger->steps[index].begins_training = true;
    ledger->steps[index].is_steady = ledger->steps[index].is_around = false;
    *latest = index;
}

static void find_trainings(struct account *account, struct ledger *ledger)
{
    struct bookkeeping *books = account->books;
    size_t latest = 0;
    for (size_t index = 1; index < ledger->step_count; index++) {
        if (ledger->steps[index].number < ledger->steps[index - 1].number)
            begin_training(ledger, index, &latest);
    }
    struct time_range reach = ledger_reach(ledger);
    struct plan_filter filter = {
        reach.from, reach.to, ledger->process_id, 0, {books->new_optimizer_id}, 1};
    CLEANUP(plan_free) struct plan plan = {0};
    if (books->new_optimizer_id != 0)
        plan_make(books->reader, &SELECT_ALL, EVENT_COUNTER, &filter, &plan);
    struct scan scan = {books->reader, &plan};
    size_t last_seen = 0;
    for (const struct event *mark; (mark = scan_next(&scan));) {
        if (mark->name_id != books->new_optimizer_id)
            continue;
        size_t index = ledger_first_step_after(ledger, mark->ts);
        begin_training(ledger, index, &last_seen);
        last_seen = index;
    }
    scan_end(&scan);
}

/* Asked for one process, the view would work out those of all. */
void steps_prepare(struct account *account)
{
    struct bookkeeping *books = account->books;
    books->steady_starts = HASH_MAP_OF(int64_t);
    SQL_FOR_EACH (row, &books->reader->sql, "SELECT process_id, steady_ts FROM warm_ups") {
        int64_t *start =
            hash_map_put(&books->steady_starts, MAP_KEY(sqlite3_column_int64(row, 0), 0));
        if (books_check(account, start) && start)
            *start = sqlite3_column_int64(row, 1);
    }
}

static void choose_steady(struct account *account, struct ledger *ledger, bool takes_around)
{
    const int64_t *start =
        hash_map_get(&account->books->steady_starts, MAP_KEY(ledger->process_id, 0));
    int64_t steady_ts = start ? *start : INT64_MAX;
    struct time_range range = ledger->range;
    for (size_t index = 0; index < ledger->step_count; index++) {
        struct loop_step *step = &ledger->steps[index];
        set_period(step, index + 1 == ledger->step_count, range.to);
        bool is_outside = step->ts + step->period <= range.from || step->ts >= range.to;
        step->is_around = takes_around && step->is_steady && is_outside;
        step->is_steady &= step->ts >= MAX(steady_ts, range.from) && step->ts < range.to &&
                           step->ts + step->dur <= range.to;
    }
    leave_out_holes(account, ledger);
    find_trainings(account, ledger);
}

static void sum_steps(struct ledger *ledger)
{
    ledger->steady_count = 0;
    ledger->steady_time = 0;
    ledger->steady_range = NO_TIME;
    ledger->first_step = ledger->last_step = NO_LABEL;
    for (size_t index = 0; index < ledger->step_count; index++) {
        const struct loop_step *step = &ledger->steps[index];
        /* What follows the last update is no step of the user's. */
        bool is_exit =
            ledger->has_inferred_steps && ledger->has_end && index + 1 == ledger->step_count;
        if (step->ts < ledger->range.to && step->ts + step->period > ledger->range.from &&
            !is_exit) {
            ledger->first_step = ledger->last_step == NO_LABEL ? step->number : ledger->first_step;
            ledger->last_step = step->number;
        }
        if (!step->is_steady)
            continue;
        ledger->steady_count++;
        ledger->steady_time += step->period;
        ledger->steady_range.from = MIN(ledger->steady_range.from, step->ts);
        ledger->steady_range.to = step->ts + step->period;
    }
}

static void keep_chosen(struct account *account, struct ledger *ledger)
{
    const struct account_terms *terms = &account->books->terms;
    size_t kept = 0;
    for (size_t index = 0; index < ledger->step_count; index++) {
        if (terms->choose_step(terms->context, ledger->process_id, &ledger->steps[index]))
            ledger->steps[kept++] = ledger->steps[index];
    }
    ledger->step_count = kept;
    leave_out_holes(account, ledger);
    for (size_t index = 0; index < kept; index++)
        ledger->steps[index].is_steady = true;
    sum_steps(ledger);
}

void ledger_read_steps(struct account *account, struct ledger *ledger)
{
    ledger->has_inferred_steps =
        step_latest(&account->books->reader->sql, ledger->process_id, ledger->range.to).is_inferred;
    read_rows(account, ledger, 0);
    if (account->books->terms.choose_step) {
        keep_chosen(account, ledger);
        return;
    }
    choose_steady(account, ledger, false);
    sum_steps(ledger);
    if (ledger->steady_count == 0 || ledger->steady_count >= ACCOUNT_ENOUGH_STEPS)
        return;
    read_rows(account, ledger, ACCOUNT_STEPS_AROUND);
    choose_steady(account, ledger, true);
}

/* An inferred first step begins with the optimizer, and so holds the rest of the preparation. */
int64_t ledger_training_start(struct account *account, const struct ledger *ledger)
{
    struct sql *sql = &account->books->reader->sql;
    int64_t ts = SQL_INT(sql, INT64_MIN,
                         "SELECT ts FROM main.steps WHERE process_id = ? ORDER BY ts LIMIT 1",
                         sql_int(ledger->process_id));
    struct stored_step first = step_latest(sql, ledger->process_id, ts);
    return first.is_found && first.is_inferred && first.number == 0 && !first.is_open ? first.end
                                                                                      : ts;
}

size_t ledger_first_step_after(const struct ledger *ledger, int64_t ts)
{
    const struct loop_step *steps = ledger->steps;
    return FIRST_PLACE(index, ledger->step_count, steps[index].ts + steps[index].period > ts);
}

int64_t ledger_next_step_start(const struct ledger *ledger, int64_t ts, size_t steps_further)
{
    size_t index = ledger_first_step_after(ledger, ts);
    index += index < ledger->step_count && ledger->steps[index].ts < ts;
    index += steps_further;
    return index < ledger->step_count ? ledger->steps[index].ts : ts;
}

const struct loop_step *ledger_step_of(const struct ledger *ledger, const struct charge *charge)
{
    if (charge->step != OUTSIDE_STEPS)
        return &ledger->steps[charge->step];
    size_t index = ledger_first_step_after(ledger, charge->ts);
    return ledger->period > 0 && index < ledger->step_count && ledger->steps[index].is_outline &&
                   ledger->steps[index].ts <= charge->ts
               ? &ledger->steps[index]
               : NULL;
}

struct time_range ledger_reach(const struct ledger *ledger)
{
    struct time_range reach = ledger->range;
    for (size_t index = 0; index < ledger->step_count; index++) {
        const struct loop_step *step = &ledger->steps[index];
        if (step->is_around)
            reach = (struct time_range){MIN(reach.from, step->ts),
                                        MAX(reach.to, step->ts + step->period)};
    }
    return reach;
}

void ledger_add_charge(struct account *account, struct ledger *ledger, struct charge charge)
{
    struct charge *last = ledger->charge_count ? &ledger->charges[ledger->charge_count - 1] : NULL;
    if (last && last->site == charge.site && last->step == charge.step &&
        last->weight == charge.weight &&
        ledger_has_moment(ledger, last->ts) == ledger_has_moment(ledger, charge.ts))
        last->time += charge.time;
    else if (charge.time > 0)
        books_check(account, ARRAY_PUSH(ledger->charges, ledger->charge_capacity,
                                        ledger->charge_count, charge));
}

void ledger_charge(struct account *account, struct ledger *ledger, uint32_t site,
                   struct time_range range, int64_t time)
{
    int64_t first = range.from;
    size_t index = ledger_first_step_after(ledger, first);
    do {
        const struct loop_step *step = index < ledger->step_count ? &ledger->steps[index] : NULL;
        bool is_in_step = step && step->ts <= range.from;
        int64_t end = !step ? range.to : MIN(range.to, step->ts + (is_in_step ? step->period : 0));
        int64_t share =
            end == range.to
                ? time
                : (int64_t)((__int128)time * (end - range.from) / (range.to - range.from));
        ledger_add_charge(account, ledger,
                          (struct charge){range.from, share, site,
                                          is_in_step ? (int32_t)index : OUTSIDE_STEPS,
                                          range.from == first});
        time -= share;
        range.from = end;
        index += is_in_step;
    } while (range.from < range.to);
}
