#include "client/formats/export/export.h"

#include "client/analysis/session/gap_notices.h"
#include "client/formats/export/encoder.h"
#include "client/profctl/cli/gap_report.h"
#include "client/profctl/cli/messages.h"
#include "common/clock.h"
#include "common/units.h"

/* chrome://tracing needs the file to fit one JavaScript string, and Perfetto in a browser tab takes
 * about 500 MB for each million events. */
#define VIEWER_BYTES ((int64_t)500 * 1000 * 1000)
#define VIEWER_EVENTS ((int64_t)4 * 1000 * 1000)

int export_choose_format(const struct arguments *arguments, enum export_format *format)
{
    const char *path = option_value(arguments, OPTION_OUTPUT);
    if (!path)
        return SAY_USAGE("say where to write: -o trace.json, or -o - for standard output");
    int index = (int)file_type_for_export(path);
    if (option_choice(arguments, OPTION_TRACE_FORMAT, &index) != 0)
        return EXIT_USAGE;
    *format = (enum export_format)index;
    return file_type_check(path, (enum file_type)index,
                           option_value(arguments, OPTION_TRACE_FORMAT) != NULL);
}

int export_prepare(const struct arguments *arguments, enum export_format *format,
                   struct output *output)
{
    int status = export_choose_format(arguments, format);
    if (status != 0)
        return status;
    return output_open(output, option_value(arguments, OPTION_OUTPUT), *format == EXPORT_SQLITE);
}

static void warn_if_too_large(const struct selection *window, int64_t bytes, int64_t events)
{
    double excess = MAX((double)bytes / VIEWER_BYTES, (double)events / VIEWER_EVENTS);
    if (excess <= 1)
        return;
    int64_t fitting = (int64_t)((double)(window->to - window->from) / excess / 4);
    bool in_seconds = fitting >= 2 * SECOND;
    say("this trace is too large for most viewers, which manage about 500 MB or 4 million events");
    say_more("try a shorter window, such as --last %lld%s or --steps A..B, or --min-dur 100us",
             (long long)MAX(fitting / (in_seconds ? SECOND : MILLISECOND), 1),
             in_seconds ? "s" : "ms");
    say_more("or `profctl export --split` can write it as a series of files");
}

static void report(struct view *view, enum export_format format, const struct output *output,
                   const struct export_result *result)
{
    const struct selection *window = &view->session.reader.selection;
    say("wrote %s: %s %s over %s, %s", output->shown_path, format_count(result->events).text,
        plural(result->events, "event", "events"), format_duration(window->to - window->from).text,
        format_size(output->file_size).text);
    {
        AUTO_NOTICES(notices);
        gaps_report(result->gaps, result->gap_count, &notices);
        say_notices(&notices, 0);
    }
    say_gaps(&view->session.reader, &view->session.reader.selection, gaps_report_collectors);
    if (result->flows_left_out > 0)
        say("left out %s %s with an end that is not in this trace",
            format_count(result->flows_left_out).text,
            plural(result->flows_left_out, "flow", "flows"));
    if (result->samples_left_out > 0)
        say("left out %s counter %s that viewers cannot draw (NaN or infinite)",
            format_count(result->samples_left_out).text,
            plural(result->samples_left_out, "sample", "samples"));
    if (format != EXPORT_SQLITE)
        warn_if_too_large(window, format == EXPORT_CHROME ? output->plain_size : 0, result->events);
}

void export_print_path(const char *path)
{
    puts(path);
    fflush(stdout);
}

int draft_write(struct draft *draft, struct view *view, struct output *output)
{
    int status = 0;
    view->session.reader.expired_while_read = 0;
    if (draft->format == EXPORT_SQLITE)
        status = export_sqlite(view, output, &draft->result);
    else
        export_timeline(view,
                        draft->format == EXPORT_CHROME ? &chrome_encoding : &perfetto_encoding,
                        draft->rank_file, output, &draft->result);
    if (status == 0)
        status = view_check(view);
    if (status == 0)
        output_finish(output);
    return status;
}

int draft_publish(struct draft *draft, struct view *view, struct output *output)
{
    int status = output_commit(output);
    if (status == 0)
        report(view, draft->format, output, &draft->result);
    return status;
}

void draft_free(struct draft *draft)
{
    free(draft->result.gaps);
}

int export_view(struct view *view, enum export_format format, struct output *output)
{
    AUTO_DRAFT draft = {.format = format};
    int status = draft_write(&draft, view, output);
    return status == 0 ? draft_publish(&draft, view, output) : status;
}
