/* Which members the index holds, and for what time: the window, and the margins in which an
 * analysis learns what is usual. */
#include "client/analysis/merge/member_copy.h"
#include "client/analysis/tables/collectives.h"
#include "common/clock.h"

#define PAST_WITH_FEW_STEPS MINUTE

/* ---- The window ---- */

struct time_range merge_times(struct merge *merge)
{
    return merge->request->wanted->window.is_given
               ? window_times(&merge->request->wanted->window, merge->session)
               : ALL_TIME;
}

struct time_range merge_range_of(struct merge *merge, size_t index, struct time_range times)
{
    const struct window *window = &merge->request->wanted->window;
    int64_t shift = merge->members.items[index].shift;
    struct time_range own = {saturating_add(times.from, -shift), saturating_add(times.to, -shift)};
    if (!window->has_steps || merge->sources[index].is_skipped)
        return own;
    struct reader *reader = member_open(&merge->members, index);
    SQL_ROWS row = SQL_QUERY(&reader->sql,
                             "SELECT max(min(ts), ?3), min(max(ts + dur), ?4) FROM main.steps"
                             " WHERE step BETWEEN ?1 AND ?2 AND +ts <= ?4 AND ts + dur >= ?3",
                             sql_int(window->first_step), sql_int(window->last_step),
                             sql_int(own.from), sql_int(own.to));
    if (!sql_next(&reader->sql, row) || sqlite3_column_type(row, 0) == SQLITE_NULL)
        return NO_TIME;
    return (struct time_range){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1)};
}

static bool is_wanted(struct merge *merge, size_t index)
{
    if (merge->sources[index].is_skipped ||
        !process_filter_is_given(&merge->request->wanted->filter))
        return !merge->sources[index].is_skipped;
    struct reader *reader = member_open(&merge->members, index);
    CLEANUP(hash_map_free) struct hash_map processes = HASH_MAP_OF(bool);
    process_filter_select(&merge->request->wanted->filter, reader, &processes);
    return reader->sql.error || processes.count > 0;
}

static void include_range(struct time_range *all, struct time_range own, int64_t shift)
{
    all->from = MIN(all->from, saturating_add(own.from, shift));
    all->to = MAX(all->to, saturating_add(own.to, shift));
}

/* All the time in which any wanted member was in the wanted steps. */
static struct time_range find_steps(struct merge *merge, const bool *wanted,
                                    struct time_range times)
{
    struct time_range all = NO_TIME;
    for (size_t index = 0; index < merge->members.count; index++) {
        struct time_range own = wanted[index] ? merge_range_of(merge, index, times) : NO_TIME;
        if (own.from <= own.to)
            include_range(&all, own, merge->members.items[index].shift);
    }
    return all;
}

/* ---- Its margins ---- */

static void widen_to_steps_around(struct member_copy *window, struct time_range *wide)
{
    SQL_ROWS row =
        member_select(window, "SELECT min((SELECT min(ts) FROM (SELECT ts FROM " OWN_STEPS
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

static struct selection just_before(const struct member_copy *window)
{
    int64_t margin = window->merge->request->needs.margins.running_before;
    return (struct selection){saturating_add(window->from, -margin), window->from};
}

/* No later than the start of any span or async span that the process is in as the window begins,
 * or just before. */
static int64_t start_of_running_spans(struct member_copy *window, int64_t process_id)
{
    static const enum event_kind kinds[] = {EVENT_SPAN, EVENT_ASYNC};
    struct selection before = just_before(window);
    int64_t start = before.from;
    struct plan_filter running = {start, window->from, process_id};
    CLEANUP(plan_free) struct plan plan = {0};
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        plan_make(window->reader, &before, kinds[kind], &running, &plan);
        for (size_t index = 0; index < plan.count; index++)
            start = MIN(start, plan.chunks[index].first_ts);
    }
    return start;
}

static bool is_in_collective(struct member_copy *window, int64_t process_id)
{
    struct selection before = just_before(window);
    CLEANUP(collective_scan_end)
    struct collective_scan scan = {window->reader, process_id, .goes_by_names = true,
                                   .selection = &before};
    return collective_scan_next(&scan) != NULL;
}

/* The time just before the window may be nothing but the hang. A worker has no steps and no
 * recent collective, and goes by the steps of its job. Processes without a job's id may have
 * nothing in common. */
static void widen_to_past_with_few_steps(struct member_copy *window, struct time_range *wide)
{
    SQL_ROWS rows = member_select(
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

/* Every member is indexed with the widest that any needs, as one rank's hang is explained by the
 * others' past. */
static struct time_range add_margins(struct merge *merge, const bool *wanted)
{
    struct time_range all = merge->index.range;
    for (size_t index = 0; index < merge->members.count; index++) {
        if (!wanted[index])
            continue;
        struct member_copy window =
            member_copy_of(merge, index, member_open(&merge->members, index));
        struct time_range own = {window.from, window.to};
        SQL_ROWS pin = reader_pin(window.reader);
        widen_to_steps_around(&window, &own);
        widen_to_past_with_few_steps(&window, &own);
        include_range(&all, own, window.member->shift);
    }
    return all;
}

void index_choose_range(struct merge *merge, bool *wanted)
{
    const struct merge_request *request = merge->request;
    bool has_wanted = false;
    for (size_t index = 0; index < merge->members.count; index++)
        has_wanted |= wanted[index] = is_wanted(merge, index);
    struct time_range times = merge_times(merge);
    struct time_range range =
        request->wanted->window.has_steps ? find_steps(merge, wanted, times) : times;
    merge->index.depth = request->needs.is_for_trace ? INDEX_FOR_TRACE : INDEX_ALL;
    if (!has_wanted || (request->wanted->window.has_steps && range.from > range.to)) {
        merge->index.depth = INDEX_STEPS;
        range = has_wanted ? times : (struct time_range){INT64_MIN, INT64_MIN};
    }
    for (size_t index = 0; !has_wanted && index < merge->members.count; index++)
        wanted[index] = !merge->sources[index].is_skipped;
    /* A window outside the sessions is moved to their edge. */
    const struct session_summary *whole = &merge->session->summary;
    range.from = MIN(range.from, whole->last_ts);
    range.to = MAX(MAX(range.to, range.from), whole->start_ts);
    merge->index.range = range;
    if (merge->index.depth == INDEX_ALL && request->needs.margins.steps_around > 0 &&
        request->wanted->window.is_given)
        merge->index.range = add_margins(merge, wanted);
}
