#include "client/formats/export/export.h"

#include "client/formats/export/split_points.h"

#include <unistd.h>

/* A file's size is known only once it is written, so each is tried until it is full enough. */
#define AIMED_FILL 0.9
#define ENOUGH_FILL 0.7

enum {
    FIRST_BYTES_PER_EVENT = 200,
    GUESSES_BEFORE_HALVING = 3,
    TRIES_BEFORE_SETTLING = 8,
};

struct series {
    const struct series_request *request;
    size_t written;
    int64_t to; /* where the last file ends */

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
    series->request->on_file(&series->result, series->job.notices);
    series->window.from = series->window.to;
    series->written++;
    return 0;
}

static int write_by_time_or_steps(struct series *series)
{
    const struct export_job *job = &series->job;
    CLEANUP(split_points_free) struct split_points points = {0};
    int error = split_points_find(&job->session->reader, &series->window, series->request, &points,
                                  job->notices);
    if (error == 0)
        error = session_check(job->session, job->notices);
    for (size_t index = 0; index < points.count && error == 0; index++) {
        error = write_until(series, points.ends[index]);
        if (error == 0)
            error = publish(series);
    }
    return error;
}

/* ---- By size ---- */

struct size_search {
    struct density density;
    int64_t limit;
    double events_per_file; /* a guess, which each try corrects */
    int64_t fits_until;     /* the file's start, until a try has fitted */
    int64_t too_large_at;
    int tries;
};

static void search_free(struct size_search *search)
{
    density_free(&search->density);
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
    double events =
        density_events_before(&search->density, series->window.from) + search->events_per_file;
    return density_time_of(&search->density, events, search->fits_until + 1,
                           search->too_large_at - 1);
}

/* Learns from a try, and tells whether it is the one to keep. */
static bool learn_from_try(const struct series *series, struct size_search *search, int64_t end,
                           int64_t size)
{
    double fill = (double)MAX(size, 1) / (double)search->limit;
    double events = density_events_before(&search->density, end) -
                    density_events_before(&search->density, series->window.from);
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
    density_read(&search.density, &series->job.session->reader, &series->window);
    int error = 0;
    do {
        error = write_next_by_size(series, &search);
    } while (error == 0 && series->window.from < series->to && series->written < SERIES_MOST_FILES);
    if (error < 0 || series->window.from == series->to)
        return error;
    return FAIL_WITH_NOTICE(
        series->job.notices, -EFBIG,
        "stopped after %s files; give --split a larger size, or go on --from %s",
        format_count(SERIES_MOST_FILES).text, format_ts(series->window.from).text);
}

int export_series(struct session *session, const struct selection *selection,
                  const struct series_request *request, struct notices *notices)
{
    CLEANUP(series_free)
    struct series series = {.request = request, .to = selection->to, .window = *selection};
    series.job = (struct export_job){session,
                                     &series.window,
                                     .is_narrowed = true,
                                     .output = &series.output,
                                     .result = &series.result,
                                     .notices = notices};
    int error = request->unit == SPLIT_BY_SIZE ? write_by_size(&series, request->amount)
                                               : write_by_time_or_steps(&series);
    if (error == 0 && access(next_path(&series), F_OK) == 0)
        NOTICE(notices, "%s and any after it are not of this series, but of an earlier one",
               buffer_string(&series.path));
    return error;
}
