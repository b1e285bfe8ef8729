/* `--split`: a window as a numbered series of adjacent windows, each an ordinary export. */
#include "client/formats/export/export.h"

#include "client/formats/export/cuts.h"
#include "client/profctl/cli/messages.h"
#include "client/profctl/cli/window.h"

#include <sys/stat.h>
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
    struct view *view;
    enum export_format format;
    const char *pattern;
    struct buffer path; /* of the file that is next */
    size_t written;
    int64_t from; /* where that file starts */
    int64_t to;   /* where the last one ends */
};

static void series_free(struct series *series)
{
    buffer_free(&series->path);
}

/* trace.json.gz gives trace-0001.json.gz. */
static const char *next_path(struct series *series)
{
    const char *pattern = series->pattern;
    const char *name = strrchr(pattern, '/') ? strrchr(pattern, '/') + 1 : pattern;
    const char *end = name + strlen(name) - (file_is_gzipped(name) ? strlen(".gz") : 0);
    const char *dot = memrchr(name, '.', (size_t)(end - name));
    const char *ending = dot && dot > name ? dot : end;
    buffer_clear(&series->path);
    buffer_printf(&series->path, "%.*s-%04zu%s", (int)(ending - pattern), pattern,
                  series->written + 1, ending);
    return buffer_string(&series->path);
}

static int open_next(struct series *series, struct output *output)
{
    return output_open(output, next_path(series), series->format == EXPORT_SQLITE);
}

static int write_until(struct series *series, int64_t end, struct draft *draft,
                       struct output *output)
{
    series->view->session.reader.selection.from = series->from;
    series->view->session.reader.selection.to = end;
    int status = open_next(series, output);
    return status == 0 ? draft_write(draft, series->view, output) : status;
}

static int publish(struct series *series, struct draft *draft, struct output *output)
{
    int status = draft_publish(draft, series->view, output);
    if (status != 0)
        return status;
    export_print_path(buffer_string(&series->path));
    series->from = series->view->session.reader.selection.to;
    series->written++;
    return 0;
}

static int write_by_cuts(struct series *series, struct split split)
{
    CLEANUP(cuts_free) struct cuts cuts = {0};
    int status = cuts_find(&series->view->session.reader, split, &cuts);
    if (status == 0)
        status = view_check(series->view);
    for (size_t index = 0; index < cuts.count && status == 0; index++) {
        AUTO_OUTPUT output = {0};
        AUTO_DRAFT draft = {.format = series->format};
        status = write_until(series, cuts.ends[index], &draft, &output);
        if (status == 0)
            status = publish(series, &draft, &output);
    }
    return status;
}

/* ---- By size ---- */

struct search {
    struct density density;
    int64_t limit;
    double events_per_file; /* a guess, which each try corrects */
    int64_t fits_until;     /* the file's start, until a try has fitted */
    int64_t too_large_at;
    int tries;
};

static void search_free(struct search *search)
{
    density_free(&search->density);
}

static bool should_settle(const struct series *series, const struct search *search)
{
    return search->fits_until > series->from && (search->tries >= TRIES_BEFORE_SETTLING ||
                                                 search->fits_until + 1 >= search->too_large_at);
}

static int64_t choose_end(const struct series *series, const struct search *search)
{
    if (should_settle(series, search) || series->from == series->to)
        return search->fits_until;
    if (search->tries >= GUESSES_BEFORE_HALVING && search->too_large_at <= series->to)
        return search->fits_until + (search->too_large_at - search->fits_until) / 2;
    double events = density_events_before(&search->density, series->from) + search->events_per_file;
    return density_time_of(&search->density, events, search->fits_until + 1,
                           search->too_large_at - 1);
}

/* Learns from a try, and tells whether it is the one to keep. */
static bool judge(const struct series *series, struct search *search, int64_t end, int64_t size)
{
    double fill = (double)MAX(size, 1) / (double)search->limit;
    double events = density_events_before(&search->density, end) -
                    density_events_before(&search->density, series->from);
    search->events_per_file = MAX(events, 1) * AIMED_FILL / fill;
    search->tries++;
    if (size <= search->limit) {
        search->fits_until = end;
        return fill >= ENOUGH_FILL || end == series->to || should_settle(series, search);
    }
    search->too_large_at = end;
    /* What fitted once can come out larger, if some of it has expired since. */
    if (search->fits_until >= end)
        search->fits_until = series->from;
    return false;
}

static int write_next_by_size(struct series *series, struct search *search)
{
    search->fits_until = series->from;
    search->too_large_at = series->to + 1;
    search->tries = 0;
    for (;;) {
        AUTO_OUTPUT output = {0};
        AUTO_DRAFT draft = {.format = series->format};
        int64_t end = choose_end(series, search);
        int status = write_until(series, end, &draft, &output);
        if (status != 0)
            return status;
        if (output.error != 0 || judge(series, search, end, output.file_size))
            return publish(series, &draft, &output);
        if (end <= series->from + 1 && output.file_size > search->limit)
            return SAY_FAILURE(
                "even one moment, at %s, takes %s as a file; give --split a larger size",
                format_ts(series->from).text, format_size(output.file_size).text);
    }
}

static int write_by_size(struct series *series, int64_t limit)
{
    CLEANUP(search_free)
    struct search search = {.limit = limit,
                            .events_per_file = (double)limit / FIRST_BYTES_PER_EVENT};
    density_read(&search.density, &series->view->session.reader);
    int status = 0;
    do {
        status = write_next_by_size(series, &search);
    } while (status == 0 && series->from < series->to && series->written < SERIES_MOST_FILES);
    if (status != 0 || series->from == series->to)
        return status;
    return SAY_FAILURE("stopped after %s files; give --split a larger size, or go on --from %s",
                       format_count(SERIES_MOST_FILES).text, format_ts(series->from).text);
}

/* ---- The whole ---- */

/* Before any long work. */
static int check_output(struct series *series, const struct arguments *arguments)
{
    int status = export_choose_format(arguments, &series->format);
    if (status != 0)
        return status;
    struct stat existing;
    if (strcmp(series->pattern, "-") == 0 || ends_with(series->pattern, "/") ||
        (stat(series->pattern, &existing) == 0 && !S_ISREG(existing.st_mode)))
        return SAY_USAGE("--split needs a file's name to number; give one such as -o trace.json");
    AUTO_OUTPUT output = {0};
    return open_next(series, &output);
}

int export_series(const struct arguments *arguments)
{
    AUTO_VIEW view = {0};
    CLEANUP(series_free)
    struct series series = {.view = &view, .pattern = option_value(arguments, OPTION_OUTPUT)};
    struct split split = {0};
    int status = split_parse(arguments, &split);
    if (status == 0)
        status = check_output(&series, arguments);
    view.needs.is_for_trace = series.format != EXPORT_SQLITE && split.unit != SPLIT_BY_STEPS;
    if (status == 0)
        status = view_open_named(&view, arguments);
    if (status != 0)
        return status;
    view.is_narrowed = true;
    series.from = view.session.reader.selection.from;
    series.to = view.session.reader.selection.to;
    status = split.unit == SPLIT_BY_SIZE ? write_by_size(&series, split.amount)
                                         : write_by_cuts(&series, split);
    if (status == 0 && access(next_path(&series), F_OK) == 0)
        say("%s and any after it are not of this series, but of an earlier one",
            buffer_string(&series.path));
    return status;
}
