/* How far outside its window an analysis looks, to learn what is usual. */
#include "common/clock.h"
#include "schema/gather_addition.h"

#define PAST_WITH_FEW_STEPS MINUTE

static void widen_to_steps_around(struct addition *window, struct selection *wide)
{
    SQL_ROWS row =
        addition_read_rows(window, "SELECT min((SELECT min(ts) FROM (SELECT ts FROM " OWN_STEPS
                                   " AND ts < " FROM "  ORDER BY ts DESC LIMIT " STEPS_AROUND "))),"
                                   " max((SELECT max(ts + dur) FROM (SELECT ts, dur FROM " OWN_STEPS
                                   " AND ts >= " TO "  ORDER BY ts LIMIT " STEPS_AROUND
                                   "))) FROM main.processes AS process WHERE " IS_IN_WINDOW);
    if (!sql_next(window->in, row))
        return;
    if (sqlite3_column_type(row, 0) != SQLITE_NULL)
        wide->from = MIN(wide->from, sqlite3_column_int64(row, 0));
    if (sqlite3_column_type(row, 1) != SQLITE_NULL)
        wide->to = MAX(wide->to, sqlite3_column_int64(row, 1));
}

/* No later than the start of any span or async span that the process is in as the window begins,
 * or just before. */
static int64_t start_of_running_spans(struct addition *window, int64_t process_id)
{
    static const enum event_kind kinds[] = {EVENT_SPAN, EVENT_ASYNC};
    int64_t start = saturating_add(window->from, -window->request->margins.running_before);
    window->source->selection = (struct selection){start, window->from};
    struct plan_filter running = {start, window->from, process_id};
    CLEANUP(plan_free) struct plan plan = {0};
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        plan_make(window->source, kinds[kind], &running, &plan);
        for (size_t index = 0; index < plan.count; index++)
            start = MIN(start, plan.chunks[index].first_ts);
    }
    return start;
}

/* The time just before the window may be nothing but the hang. A worker has no steps of its own,
 * and goes by those of its job. Processes without a job's id may have nothing in common. */
static void widen_to_past_with_few_steps(struct addition *window, struct selection *wide)
{
    SQL_ROWS rows = addition_read_rows(
        window,
        "SELECT process_id FROM (SELECT process_id, max((SELECT count(*) FROM"
        "  (SELECT 1 FROM " OWN_STEPS " AND ts < " FROM " LIMIT " STEPS_AROUND ")))"
        "  OVER (PARTITION BY coalesce(job, process_id)) AS steps"
        "  FROM main.processes AS process WHERE " IS_IN_WINDOW ") WHERE steps < " STEPS_AROUND);
    while (sql_next(window->in, rows)) {
        int64_t start = start_of_running_spans(window, sqlite3_column_int64(rows, 0));
        wide->from = MIN(wide->from, saturating_add(start, -PAST_WITH_FEW_STEPS));
    }
}

void gather_widen(const struct gather_request *request, int64_t *from, int64_t *to)
{
    struct addition window = addition_of(request);
    struct selection wide = {window.from, window.to};
    SQL_ROWS pin = reader_pin(window.source);
    widen_to_steps_around(&window, &wide);
    widen_to_past_with_few_steps(&window, &wide);
    *from = MIN(*from, saturating_add(wide.from, request->member->shift));
    *to = MAX(*to, saturating_add(wide.to, request->member->shift));
}
