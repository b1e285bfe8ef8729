#include "client/formats/export/split_points.h"

/* ---- By time and by steps ---- */

/* False once there are too many. */
static bool add_point(struct reader *reader, struct split_points *points, int64_t end)
{
    if (!ARRAY_RESERVE(points->ends, points->capacity, points->count + 1))
        return sql_check_memory(&reader->sql, false);
    points->ends[points->count++] = end;
    return points->count < SERIES_MOST_FILES;
}

static void split_by_time(struct reader *reader, const struct selection *window, int64_t duration,
                          struct split_points *points)
{
    int64_t end = saturating_add(window->from, duration);
    while (end < window->to && add_point(reader, points, end))
        end = saturating_add(end, duration);
}

/* A step begins when the first process reaches it, so one that began before the window is not
 * counted. */
static void split_by_steps(struct reader *reader, const struct selection *window,
                           int64_t steps_per_file, struct split_points *points)
{
    SQL_ROWS rows = SQL_QUERY(&reader->sql,
                              "SELECT process_id, step, ts FROM main.steps WHERE ts < ?2"
                              " AND (ts >= ?1 OR ts + dur > ?1) ORDER BY ts",
                              sql_int(window->from), sql_int(window->to));
    int64_t highest = INT64_MIN;
    int64_t steps_in_file = 0;
    int64_t file_start = window->from;
    while (sql_next(&reader->sql, rows)) {
        int64_t ts = sqlite3_column_int64(rows, 2);
        if (!selection_has_process(window, sqlite3_column_int64(rows, 0)) ||
            sqlite3_column_int64(rows, 1) <= highest)
            continue;
        highest = sqlite3_column_int64(rows, 1);
        if (steps_in_file >= steps_per_file && ts > file_start) {
            if (!add_point(reader, points, ts))
                return;
            file_start = ts;
            steps_in_file = 0;
        }
        steps_in_file += ts >= window->from;
    }
}

int split_points_find(struct reader *reader, const struct selection *window,
                      const struct series_request *request, struct split_points *points,
                      struct notices *notices)
{
    struct time_range steps;
    if (request->unit == SPLIT_BY_TIME)
        split_by_time(reader, window, request->amount, points);
    /* As for a window of steps, there must be some, and no number may occur twice. */
    else if (window_find_steps(reader, window, INT64_MIN, INT64_MAX, &steps, notices) == 0)
        split_by_steps(reader, window, request->amount, points);
    else
        return -ENOENT;
    if (points->count >= SERIES_MOST_FILES)
        return FAIL_WITH_NOTICE(
            notices, -E2BIG,
            "that would make over %s files; give --split more, or a shorter window",
            format_count(SERIES_MOST_FILES).text);
    add_point(reader, points, window->to);
    return 0;
}

void split_points_free(struct split_points *points)
{
    free(points->ends);
}

/* ---- For splitting by size ---- */

void density_read(struct density *density, struct reader *reader, const struct selection *window)
{
    SQL_ROWS pin = reader_pin(reader);
    for (enum event_kind kind = EVENT_SPAN; kind < EVENT_KIND_END; kind++)
        plan_make(reader, window, kind, &PLAN_EVERYTHING, &density->plans[kind]);
}

void density_free(struct density *density)
{
    for (size_t kind = 0; kind < EVENT_KIND_END; kind++)
        plan_free(&density->plans[kind]);
}

static double share_before(const struct chunk_ref *chunk, int64_t ts)
{
    if (ts <= chunk->first_ts)
        return 0;
    if (ts > chunk->last_ts)
        return 1;
    return (double)(ts - chunk->first_ts) / (double)(chunk->last_ts - chunk->first_ts);
}

double density_events_before(const struct density *density, int64_t ts)
{
    double events = 0;
    for (const struct plan *plan = density->plans; plan < density->plans + EVENT_KIND_END; plan++) {
        for (size_t index = 0; index < plan->count; index++)
            events += plan->chunks[index].events * share_before(&plan->chunks[index], ts);
    }
    return events;
}

int64_t density_time_of(const struct density *density, double events, int64_t least, int64_t most)
{
    while (least < most) {
        int64_t middle = most - (most - least) / 2;
        if (density_events_before(density, middle) <= events)
            least = middle;
        else
            most = middle - 1;
    }
    return least;
}
