/* The spans that mark evaluation, checkpoints, compilation and logging. */
#include "client/analysis/account/books.h"

enum {
    MOST_NESTED = 8,
};

/* Those that come too often to be read are left to the stacks, and logging comes most often. */
void phases_plan(struct account *account)
{
    struct bookkeeping *books = account->books;
    struct plan_filter filter = PLAN_EVERYTHING;
    SQL_FOR_EACH (rows, &books->reader->sql,
                  "SELECT name_id FROM main.names WHERE category = '" PHASE_CATEGORY "'"
                  " ORDER BY name = 'logging', name = 'evaluation' LIMIT ?",
                  sql_int(COUNT_OF(filter.name_ids)))
        filter.name_ids[filter.name_count++] = sqlite3_column_int64(rows, 0);
    for (; filter.name_count > 0; filter.name_count--) {
        plan_make(books->reader, books->selection, EVENT_SPAN, &filter, &books->phases);
        if (plan_events(&books->phases) <= AFFORDABLE_SPANS)
            return;
    }
    plan_free(&books->phases);
}

/* The phases that are open at `now`, outermost first. */
struct nest {
    struct account *account;
    struct phases *phases;
    struct phase open[MOST_NESTED];
    size_t depth;
    int64_t now;
};

static void advance(struct nest *nest, int64_t ts)
{
    struct phases *phases = nest->phases;
    while (nest->depth > 0 && nest->now < ts) {
        const struct phase *inner = &nest->open[nest->depth - 1];
        struct phase piece = {{nest->now, MIN(inner->range.to, ts)}, inner->part};
        if (piece.range.from < piece.range.to)
            books_check(nest->account,
                        ARRAY_PUSH(phases->items, phases->capacity, phases->count, piece));
        nest->now = MAX(nest->now, piece.range.to);
        nest->depth -= inner->range.to <= ts;
    }
    nest->now = ts;
}

static void add_to_steps(struct ledger *ledger, struct time_range range)
{
    for (size_t index = ledger_first_step_after(ledger, range.from);
         index < ledger->step_count && ledger->steps[index].ts < range.to; index++) {
        struct loop_step *step = &ledger->steps[index];
        step->phase_time += MIN(range.to, step->ts + step->period) - MAX(range.from, step->ts);
    }
}

void phases_read(struct phases *phases, struct account *account, struct ledger *ledger)
{
    struct plan plan = books_narrow_plan(account, &account->books->phases, ledger->process_id,
                                         ledger->thread_id, ledger_reach(ledger));
    struct nest nest = {account, phases, .now = INT64_MIN};
    struct span_walk walk = {account->books->reader, &plan};
    for (const struct event *span; (span = span_walk_next(&walk));) {
        struct span_role role = span_role_of(account, span->name_id);
        if (!role.is_phase)
            continue;
        advance(&nest, span->ts);
        while (nest.depth > 0 && nest.open[nest.depth - 1].range.to <= span->ts)
            nest.depth--;
        enum part outer = nest.depth > 0 ? nest.open[nest.depth - 1].part : PART_USER_CODE;
        if (nest.depth < MOST_NESTED)
            nest.open[nest.depth++] =
                (struct phase){{span->ts, span->ts + span->dur}, part_within(outer, role.part)};
    }
    advance(&nest, INT64_MAX);
    span_walk_end(&walk);
    free(plan.chunks);
    for (size_t index = 0; index < phases->count; index++) {
        if (part_is_phase(phases->items[index].part))
            add_to_steps(ledger, phases->items[index].range);
    }
}

struct phase phases_at(const struct phases *phases, int64_t ts)
{
    size_t next = FIRST_PLACE(index, phases->count, phases->items[index].range.to > ts);
    if (next < phases->count && phases->items[next].range.from <= ts)
        return phases->items[next];
    return (struct phase){{ts, next < phases->count ? phases->items[next].range.from : INT64_MAX}};
}
