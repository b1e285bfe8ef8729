/* What the GPUs did: their kernels, when they were busy, and with what. */
#include "client/web/report/totals.h"

#include <math.h>

enum {
    MOST_ROWS = 1024
};

struct busy_time {
    int64_t until;
    int64_t slices[SERIES_SLICES];
};

/* Work comes in order of start. Time on several streams at once counts once. */
static void add_busy_time(struct busy_time *busy, int64_t slice_dur, int64_t from, int64_t to)
{
    for (from = MAX(from, busy->until); from < to; from = busy->until) {
        int64_t slice = from / slice_dur;
        busy->until = MIN(to, (slice + 1) * slice_dur);
        busy->slices[slice] += busy->until - from;
    }
}

/* As a series, in percent. */
static void write_busy_time(struct report *report, const struct busy_time *busy, int64_t process_id,
                            int64_t device)
{
    struct buffer *data = &report->data;
    int64_t slice_dur = report_slice_dur(report);
    int64_t end = report->to - report->from;
    AUTO_BUFFER name = {0};
    buffer_printf(&name, "GPU %lld", (long long)device);
    data_open(data, NULL, '{');
    report_add_process_label(report, "owner", process_id);
    data_text(data, "name", buffer_text(&name), MOST_LABEL_SIZE);
    data_integer(data, "end", end);
    data_open(data, "slices", '[');
    for (int64_t ts = 0; ts < end; ts += slice_dur) {
        int64_t time = busy->slices[ts / slice_dur];
        double share = (double)time / (double)MIN(slice_dur, end - ts);
        int64_t percent = llround(100 * share);
        data_integers(data, (int64_t[]){ts, percent, percent, percent}, 4);
    }
    data_close(data, ']');
    data_close(data, '}');
}

/* False if the GPU had no work in the window. */
static bool add_gpu(struct report *report, struct gpu_walk *walk, struct totals *kernels,
                    bool is_shown)
{
    struct busy_time busy = {0};
    int64_t slice_dur = report_slice_dur(report);
    int64_t device = 0;
    size_t count = 0;
    for (const struct event *work; (work = gpu_walk_next(walk)); count++) {
        int64_t from = MAX(work->ts, report->from) - report->from;
        int64_t to = MIN(work->ts + work->dur, report->to) - report->from;
        device = work->gpu.device;
        add_busy_time(&busy, slice_dur, from, to);
        if (work->flags & GPU_IS_KERNEL)
            totals_add(kernels, &report->reader->sql, work->name_id,
                       (struct sums){1, to - from, to - from, to - from});
    }
    if (count > 0 && is_shown)
        write_busy_time(report, &busy, walk->process_id, device);
    return count > 0;
}

static void add_work(struct report *report)
{
    struct buffer *data = &report->data;
    CLEANUP(totals_free) struct totals kernels = NO_TOTALS;
    CLEANUP(gpu_walk_end) struct gpu_walk walk = {0};
    {
        SQL_ROWS pin = reader_pin(report->reader);
        gpu_walk_begin(&walk, report->reader, report->selection, 0, false);
    }
    int64_t count = 0;
    data_open(data, "gpuBusy", '{');
    data_open(data, "series", '[');
    while (gpu_walk_next_gpu(&walk)) {
        notices_progress(report->notices, "reading GPU work", walk.next_work, walk.work.count);
        count += add_gpu(report, &walk, &kernels, count < MOST_SERIES_SHOWN);
    }
    data_close(data, ']');
    data_integer(data, "count", count);
    data_close(data, '}');
    totals_write(&kernels, report, "kernels");
}

void report_add_gpus(struct report *report)
{
    struct buffer *data = &report->data;
    struct sql *sql = &report->reader->sql;
    add_work(report);
    data_open(data, "gpus", '[');
    SQL_FOR_EACH (rows, sql,
                  "SELECT process_id AS process, device, dur, busy, compute,"
                  " communication, exposed_communication AS exposed, kernels"
                  " FROM gpu_time LIMIT ?",
                  sql_int(MOST_ROWS)) {
        data_open(data, NULL, '{');
        report_add_process_label(report, "label", sqlite3_column_int64(rows, 0));
        for (int column = 0; column < sqlite3_column_count(rows); column++)
            data_integer(data, sqlite3_column_name(rows, column),
                         sqlite3_column_int64(rows, column));
        data_close(data, '}');
    }
    data_close(data, ']');
}
