#include "client/formats/export/export.h"

#include "common/clock.h"

/* chrome://tracing needs the file to fit one JavaScript string, and Perfetto in a browser tab takes
 * about 500 MB for each million events. */
#define VIEWER_BYTES ((int64_t)500 * 1000 * 1000)
#define VIEWER_EVENTS ((int64_t)4 * 1000 * 1000)

static void warn_if_too_large(struct export_result *result, int64_t bytes)
{
    double excess = MAX((double)bytes / VIEWER_BYTES, (double)result->events / VIEWER_EVENTS);
    if (excess <= 1)
        return;
    int64_t fitting = (int64_t)((double)result->duration / excess / 4);
    bool in_seconds = fitting >= 2 * SECOND;
    NOTICE(
        &result->caveats,
        "this trace is too large for most viewers, which manage about 500 MB or 4 million events");
    NOTICE_MORE(&result->caveats,
                "try a shorter window, such as --last %lld%s or --steps A..B, or --min-dur 100us",
                (long long)MAX(fitting / (in_seconds ? SECOND : MILLISECOND), 1),
                in_seconds ? "s" : "ms");
    NOTICE_MORE(&result->caveats, "or `profctl export --split` can write it as a series of files");
}

static void note_caveats(const struct export_format *format, const struct export_job *job)
{
    const struct export_result *result = job->result;
    struct notices *caveats = &job->result->caveats;
    gaps_report(result->gaps, result->gap_count, caveats);
    gaps_report_collectors(&job->session->reader, job->selection, caveats);
    if (result->flows_left_out > 0)
        NOTICE(caveats, "left out %s %s with an end that is not in this trace",
               format_count(result->flows_left_out).text,
               plural(result->flows_left_out, "flow", "flows"));
    if (result->samples_left_out > 0)
        NOTICE(caveats, "left out %s counter %s that viewers cannot draw (NaN or infinite)",
               format_count(result->samples_left_out).text,
               plural(result->samples_left_out, "sample", "samples"));
    if (result->stack_samples_left_out > 0)
        NOTICE(caveats,
               "left out %s stack %s of which only sums by the minute are left; -o stacks.folded "
               "has them",
               format_count(result->stack_samples_left_out).text,
               plural(result->stack_samples_left_out, "sample", "samples"));
    if (format->is_trace)
        warn_if_too_large(job->result, format->is_read_whole ? job->output->plain_size : 0);
}

int export_write(const struct export_format *format, const struct export_job *job)
{
    job->session->reader.expired_while_read = 0;
    int error = format->write(job);
    if (error == 0)
        error = session_check(job->session, job->notices);
    if (error == 0)
        output_finish(job->output);
    return error;
}

int export_publish(const struct export_format *format, const struct export_job *job)
{
    int error = output_publish(job->output, job->notices);
    if (error < 0)
        return error;
    job->result->path = job->output->shown_path;
    job->result->size = job->output->file_size;
    job->result->duration = job->selection->to - job->selection->from;
    job->result->is_profile = format->is_profile;
    note_caveats(format, job);
    return 0;
}

int export_file(const struct export_format *format, const struct export_job *job)
{
    int error = export_write(format, job);
    return error < 0 ? error : export_publish(format, job);
}

void export_result_free(struct export_result *result)
{
    free(result->gaps);
    notices_free(&result->caveats);
    *result = (struct export_result){0};
}

void append_export_window(struct buffer *command, struct time_range window, const char *name)
{
    buffer_printf(command, " --from %s --to %s -o %s.json", format_ts(window.from).text,
                  format_ts(window.to).text, name);
}
