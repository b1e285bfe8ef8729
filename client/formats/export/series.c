#include "client/formats/export/export.h"

#include "schema/session/plan.h"

#include <unistd.h>

/* A file's size is known only once it is written, so each is tried until it is full enough. */
#define AIMED_FILL 0.9
#define ENOUGH_FILL 0.7

enum {
    MOST_FILES = 9999,
    FIRST_BYTES_PER_EVENT = 200,
    GUESSES_BEFORE_HALVING = 3,
    TRIES_BEFORE_SETTLING = 8,
};

struct series {
    const struct series_request *request;
    size_t written;
    int64_t to;    /* where the last file ends */
    int64_t *ends; /* of all files, unless their sizes decide */
    size_t end_count;
    size_t end_capacity;

    /* Of the file that is next. */
    struct export_job job;
    struct selection window;
    struct buffer path;
    struct output output;
    struct export_result result;
};

static void series_free(struct series *series)
{
    output_discard(&series->output);
    export_result_free(&series->result);
    buffer_free(&series->path);
    free(series->ends);
}

static const char *next_path(struct series *series)
{
    buffer_clear(&series->path);
    file_name_append_numbered(&series->path, series->request->path, series->written + 1);
    return buffer_string(&series->path);
}

/* It discards an earlier try that was not published. */
static int write_until(struct series *series, int64_t end)
{
    const struct export_format *format = series->request->format;
    output_discard(&series->output);
    export_result_free(&series->result);
    series->window.to = end;
    int error = output_create(&series->output, next_path(series), format->file.is_database,
                              series->job.notices);
    return error < 0 ? error : export_write(format, &series->job);
}

static int publish(struct series *series)
{
    int error = export_publish(series->request->format, &series->job);
    if (error < 0)
        return error;
    series->request->on_file(&series->result);
    series->window.from = series->window.to;
    series->written++;
    return 0;
}

/* ---- By time and by steps ---- */

/* False once there are too many. */
static bool add_end(struct series *series, int64_t end)
{
    if (!ARRAY_PUSH(series->ends, series->end_capacity, series->end_count, end))
        return sql_check_memory(&series->job.session->reader.sql, false);
    return series->end_count < MOST_FILES;
}

static void split_by_time(struct series *series, int64_t duration)
{
    int64_t end = saturating_add(series->window.from, duration);
    while (end < series->to && add_end(series, end))
        end = saturating_add(end, duration);
}

/* A step begins when the first process reaches it, so one that began before the window is not
 * counted. */
static void split_by_steps(struct series *series, int64_t steps_per_file)
{
    struct reader *reader = &series->job.session->reader;
    const struct selection *window = &series->window;
    int64_t highest = INT64_MIN;
    int64_t steps_in_file = 0;
    int64_t file_start = window->from;
    SQL_FOR_EACH (rows, &reader->sql,
                  "SELECT process_id, step, ts FROM main.steps WHERE ts < ?2"
                  " AND (ts >= ?1 OR ts + dur > ?1) ORDER BY ts",
                  sql_int(window->from), sql_int(window->to)) {
        int64_t ts = sqlite3_column_int64(rows, 2);
        if (!selection_has_process(window, sqlite3_column_int64(rows, 0)) ||
            sqlite3_column_int64(rows, 1) <= highest)
            continue;
        highest = sqlite3_column_int64(rows, 1);
        if (steps_in_file >= steps_per_file && ts > file_start) {
            if (!add_end(series, ts))
                return;
            file_start = ts;
            steps_in_file = 0;
        }
        steps_in_file += ts >= window->from;
    }
}

static int write_by_time_or_steps(struct series *series)
{
    const struct export_job *job = &series->job;
    struct time_range steps;
    if (series->request->unit != SPLIT_BY_TIME)
        views_create(&job->session->reader.sql, NULL);
    if (series->request->unit == SPLIT_BY_TIME)
        split_by_time(series, series->request->amount);
    /* As for a window of steps, there must be some, and no number may occur twice. */
    else if (window_find_steps(&job->session->reader, job->selection, INT64_MIN, INT64_MAX, &steps,
                               job->notices) == 0)
        split_by_steps(series, series->request->amount);
    else
        return -ENOENT;
    if (series->end_count >= MOST_FILES)
        return FAIL_WITH_NOTICE(
            job->notices, -E2BIG,
            "that would make over %s files; give --split more, or a shorter window",
            format_count(MOST_FILES).text);
    add_end(series, series->to);
    int error = session_check(job->session, job->notices);
    for (size_t index = 0; index < series->end_count && error == 0; index++) {
        error = write_until(series, series->ends[index]);
        if (error == 0)
            error = publish(series);
    }
    return error;
}

/* ---- By size ---- */

struct size_search {
    struct plan plans[EVENT_KIND_END];
    int64_t limit;
    double events_per_file; /* a guess, which each try corrects */
    int64_t fits_until;     /* the file's start, until a try has fitted */
    int64_t too_large_at;
    int tries;
};

static void plan_all_kinds(struct size_search *search, struct reader *reader,
                           const struct selection *window)
{
    SQL_ROWS pin = reader_pin(reader);
    for (enum event_kind kind = EVENT_SPAN; kind < EVENT_KIND_END; kind++)
        plan_make(reader, window, kind, &PLAN_EVERYTHING, &search->plans[kind]);
}

static void search_free(struct size_search *search)
{
    for (size_t kind = 0; kind < EVENT_KIND_END; kind++)
        plan_free(&search->plans[kind]);
}

static double share_before(const struct chunk_ref *chunk, int64_t ts)
{
    if (ts <= chunk->first_ts)
        return 0;
    if (ts > chunk->last_ts)
        return 1;
    return (double)(ts - chunk->first_ts) / (double)(chunk->last_ts - chunk->first_ts);
}

/* A guess, from the index of chunks alone. */
static double events_before(const struct size_search *search, int64_t ts)
{
    double events = 0;
    for (const struct plan *plan = search->plans; plan < search->plans + EVENT_KIND_END; plan++) {
        for (size_t index = 0; index < plan->count; index++)
            events += plan->chunks[index].events * share_before(&plan->chunks[index], ts);
    }
    return events;
}

/* The latest time from `least` to `most` before which there are at most so many events. */
static int64_t time_after_events(const struct size_search *search, double events, int64_t least,
                                 int64_t most)
{
    while (least < most) {
        int64_t middle = most - (most - least) / 2;
        if (events_before(search, middle) <= events)
            least = middle;
        else
            most = middle - 1;
    }
    return least;
}

static bool should_settle(const struct series *series, const struct size_search *search)
{
    return search->fits_until > series->window.from &&
           (search->tries >= TRIES_BEFORE_SETTLING ||
            search->fits_until + 1 >= search->too_large_at);
}

static int64_t choose_end(const struct series *series, const struct size_search *search)
{
    if (should_settle(series, search) || series->window.from == series->to)
        return search->fits_until;
    if (search->tries >= GUESSES_BEFORE_HALVING && search->too_large_at <= series->to)
        return search->fits_until + (search->too_large_at - search->fits_until) / 2;
    double events = events_before(search, series->window.from) + search->events_per_file;
    return time_after_events(search, events, search->fits_until + 1, search->too_large_at - 1);
}

/* Learns from a try, and tells whether it is the one to keep. */
static bool learn_from_try(const struct series *series, struct size_search *search, int64_t end,
                           int64_t size)
{
    double fill = (double)MAX(size, 1) / (double)search->limit;
    double events = events_before(search, end) - events_before(search, series->window.from);
    search->events_per_file = MAX(events, 1) * AIMED_FILL / fill;
    search->tries++;
    if (size <= search->limit) {
        search->fits_until = end;
        return fill >= ENOUGH_FILL || end == series->to || should_settle(series, search);
    }
    search->too_large_at = end;
    /* What fitted once can come out larger, if some of it has expired since. */
    if (search->fits_until >= end)
        search->fits_until = series->window.from;
    return false;
}

static int write_next_by_size(struct series *series, struct size_search *search)
{
    search->fits_until = series->window.from;
    search->too_large_at = series->to + 1;
    search->tries = 0;
    for (;;) {
        int64_t end = choose_end(series, search);
        int error = write_until(series, end);
        if (error < 0)
            return error;
        if (series->output.error != 0 ||
            learn_from_try(series, search, end, series->output.file_size))
            return publish(series);
        if (end <= series->window.from + 1 && series->output.file_size > search->limit)
            return FAIL_WITH_NOTICE(
                series->job.notices, -EFBIG,
                "even one moment, at %s, takes %s as a file; give --split a larger size",
                format_ts(series->window.from).text, format_size(series->output.file_size).text);
    }
}

static int write_by_size(struct series *series, int64_t limit)
{
    CLEANUP(search_free)
    struct size_search search = {.limit = limit,
                                 .events_per_file = (double)limit / FIRST_BYTES_PER_EVENT};
    plan_all_kinds(&search, &series->job.session->reader, &series->window);
    int error = 0;
    do {
        error = write_next_by_size(series, &search);
    } while (error == 0 && series->window.from < series->to && series->written < MOST_FILES);
    if (error < 0 || series->window.from == series->to)
        return error;
    return FAIL_WITH_NOTICE(
        series->job.notices, -EFBIG,
        "stopped after %s files; give --split a larger size, or go on --from %s",
        format_count(MOST_FILES).text, format_ts(series->window.from).text);
}

int export_series(struct session *session, const struct selection *selection,
                  const struct series_request *request, struct notices *notices)
{
    CLEANUP(series_free)
    struct series series = {.request = request, .to = selection->to, .window = *selection};
    series.window.is_narrowed = true;
    series.job = (struct export_job){session,
                                     &series.window,
                                     .output = &series.output,
                                     .result = &series.result,
                                     .notices = notices,
                                     .states = request->states};
    int error = request->unit == SPLIT_BY_SIZE ? write_by_size(&series, request->amount)
                                               : write_by_time_or_steps(&series);
    if (error == 0 && access(next_path(&series), F_OK) == 0)
        NOTICE(notices, "%s and any after it are not of this series, but of an earlier one",
               buffer_string(&series.path));
    return error;
}
