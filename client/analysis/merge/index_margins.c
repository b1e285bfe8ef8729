/* How far outside its window an analysis looks, to learn what is usual. */
#include "client/analysis/merge/index_addition.h"
#include "client/analysis/tables/collectives.h"
#include "common/clock.h"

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

static struct selection just_before(const struct addition *window)
{
    int64_t margin = window->request->margins.running_before;
    return (struct selection){saturating_add(window->from, -margin), window->from};
}

/* No later than the start of any span or async span that the process is in as the window begins,
 * or just before. */
static int64_t start_of_running_spans(struct addition *window, int64_t process_id)
{
    static const enum event_kind kinds[] = {EVENT_SPAN, EVENT_ASYNC};
    window->source->selection = just_before(window);
    int64_t start = window->source->selection.from;
    struct plan_filter running = {start, window->from, process_id};
    CLEANUP(plan_free) struct plan plan = {0};
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        plan_make(window->source, &window->source->selection, kinds[kind], &running, &plan);
        for (size_t index = 0; index < plan.count; index++)
            start = MIN(start, plan.chunks[index].first_ts);
    }
    return start;
}

static bool is_in_collective(struct addition *window, int64_t process_id)
{
    window->source->selection = just_before(window);
    CLEANUP(collective_scan_end)
    struct collective_scan scan = {window->source, process_id, .goes_by_names = true};
    return collective_scan_next(&scan) != NULL;
}

/* The time just before the window may be nothing but the hang. A worker has no steps and no
 * recent collective, and goes by the steps of its job. Processes without a job's id may have
 * nothing in common. */
static void widen_to_past_with_few_steps(struct addition *window, struct selection *wide)
{
    SQL_ROWS rows = addition_read_rows(
        window, "SELECT process_id, steps = 0 AND job_steps = " STEPS_AROUND " FROM (SELECT *,"
                " max(steps) OVER (PARTITION BY coalesce(job, process_id)) AS job_steps FROM"
                " (SELECT process_id, job, (SELECT count(*) FROM (SELECT 1 FROM " OWN_STEPS
                "  AND ts < " FROM " LIMIT " STEPS_AROUND ")) AS steps"
                "  FROM main.processes AS process WHERE " IS_IN_WINDOW "))"
                " WHERE steps < " STEPS_AROUND);
    while (sql_next(window->in, rows)) {
        int64_t process_id = sqlite3_column_int64(rows, 0);
        if (sqlite3_column_int(rows, 1) && !is_in_collective(window, process_id))
            continue;
        int64_t start = start_of_running_spans(window, process_id);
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
