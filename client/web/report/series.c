/* Levels over time: memory, and the GPUs' own counters. Each is thinned to slices of the window,
 * which keep their extremes. */
#include "client/web/report/parts.h"
#include "schema/session/counter_openings.h"

#include <math.h>

enum {
    MOST_KEPT = 6000,
    MOST_PEAKS = 2048,
};

enum chart {
    CHART_NONE,
    CHART_RESIDENT,
    CHART_POOLS,
    CHART_GPU_MEMORY,
    CHART_GPU_USE,
};

struct slice {
    int64_t last_ts; /* 0 if it has no sample */
    int64_t last;
    int64_t min;
    int64_t max;
};

struct series {
    enum chart chart;
    int64_t process_id;
    int64_t name_id;
    int64_t peak;
    struct slice slices[SERIES_SLICES];
};

struct levels {
    struct report *report;
    int64_t slice_dur;
    struct hash_map by_key;
    struct series **items;
    size_t count;
    size_t capacity;
    bool is_full;
};

static enum chart chart_of_counter(const struct name *name)
{
    if (text_equal(name->category, text_of("profd.process")))
        return text_equal(name->text, text_of("memory bytes")) ? CHART_RESIDENT : CHART_NONE;
    if (!text_equal(name->category, text_of("profd.gpu")))
        return CHART_NONE;
    if (ends_with(name->text.data, " memory bytes"))
        return CHART_GPU_MEMORY;
    bool is_use =
        ends_with(name->text.data, " utilisation %") && !strstr(name->text.data, "memory");
    return is_use ? CHART_GPU_USE : CHART_NONE;
}

static struct series *series_for(struct levels *levels, enum event_kind kind, int64_t process_id,
                                 int64_t name_id)
{
    struct reader *reader = levels->report->reader;
    struct series **known = hash_map_get(&levels->by_key, MAP_KEY(process_id, name_id));
    if (known)
        return *known;
    enum chart chart =
        kind == EVENT_ALLOCATION ? CHART_POOLS : chart_of_counter(reader_name(reader, name_id));
    levels->is_full |= chart != CHART_NONE && levels->count == MOST_KEPT;
    if (chart == CHART_NONE || levels->is_full)
        return NULL;
    struct series *series = ARRAY_RESERVE(levels->items, levels->capacity, levels->count + 1)
                                ? calloc(1, sizeof *series)
                                : NULL;
    known = series ? hash_map_put(&levels->by_key, MAP_KEY(process_id, name_id)) : NULL;
    if (!sql_check_memory(&reader->sql, known)) {
        free(series);
        return NULL;
    }
    *series = (struct series){chart, process_id, name_id};
    return *known = levels->items[levels->count++] = series;
}

static void add_sample(struct levels *levels, struct series *series, int64_t ts, int64_t value)
{
    if (!series)
        return;
    struct slice *slice = &series->slices[MAX(ts - levels->report->from, 0) / levels->slice_dur];
    slice->min = slice->last_ts ? MIN(slice->min, value) : value;
    slice->max = slice->last_ts ? MAX(slice->max, value) : value;
    if (ts >= slice->last_ts) {
        slice->last_ts = ts;
        slice->last = value;
    }
    series->peak = MAX(series->peak, value);
}

static int64_t whole(double value)
{
    return isnan(value) ? 0 : (int64_t)CLAMP(value, 0, 1e18);
}

static void add_events(struct levels *levels, const struct plan *plan)
{
    struct report *report = levels->report;
    CLEANUP(scan_end) struct scan scan = {report->reader, plan};
    for (const struct event *event; (event = scan_next(&scan));) {
        if (scan.next_event == 1)
            notices_progress(report->notices, "reading memory", scan.next_chunk, plan->count);
        if (event->ts < report->from || event->ts >= report->to)
            continue;
        add_sample(levels,
                   series_for(levels, plan->kind, scan.chunk->ref.process_id, event->name_id),
                   event->ts,
                   plan->kind == EVENT_ALLOCATION ? event->live_bytes
                                                  : whole(bits_to_double(event->value)));
    }
}

static void add_openings(struct levels *levels, const struct plan *counters)
{
    CLEANUP(hash_map_free) struct hash_map openings = HASH_MAP_OF(struct counter_opening);
    counters_find_openings(levels->report->reader, levels->report->selection, counters, &openings);
    MAP_FOR_EACH (struct counter_opening, at, &openings)
        add_sample(levels,
                   series_for(levels, EVENT_COUNTER, (int64_t)at.key.first, (int64_t)at.key.second),
                   at.value->ts, whole(at.value->value));
}

static int by_peak(const void *first, const void *second)
{
    const struct series *a = *(struct series *const *)first;
    const struct series *b = *(struct series *const *)second;
    return a->peak != b->peak ? COMPARE(b->peak, a->peak) : COMPARE(a->process_id, b->process_id);
}

static void write_series(struct levels *levels, const struct series *series)
{
    struct report *report = levels->report;
    struct buffer *data = &report->data;
    int64_t end = SQL_INT(&report->reader->sql, report->to,
                          "SELECT end_ts FROM main.processes WHERE process_id = ?",
                          sql_int(series->process_id));
    data_open(data, NULL, '{');
    report_add_process_label(report, "owner", series->process_id);
    if (series->chart != CHART_RESIDENT)
        data_text(data, "name", reader_name(report->reader, series->name_id)->text,
                  MOST_LABEL_SIZE);
    data_integer(data, "peak", series->peak);
    data_integer(data, "end", MIN(end, report->to) - report->from);
    data_open(data, "slices", '[');
    for (const struct slice *slice = series->slices; slice < series->slices + SERIES_SLICES;
         slice++) {
        int64_t ts = MAX(slice->last_ts - report->from, 0);
        if (slice->last_ts)
            data_integers(data, (int64_t[]){ts, slice->min, slice->max, slice->last}, 4);
    }
    data_close(data, ']');
    data_close(data, '}');
}

static void write_chart(struct levels *levels, enum chart chart, const char *key)
{
    struct buffer *data = &levels->report->data;
    int64_t count = 0;
    data_open(data, key, '{');
    data_open(data, "series", '[');
    for (size_t index = 0; index < levels->count; index++) {
        if (levels->items[index]->chart == chart && count++ < MOST_SERIES_SHOWN)
            write_series(levels, levels->items[index]);
    }
    data_close(data, ']');
    data_integer(data, "count", count);
    data_integer(data, "incomplete", levels->is_full);
    data_close(data, '}');
}

static void write_resident_peaks(struct levels *levels)
{
    struct buffer *data = &levels->report->data;
    size_t count = 0;
    data_open(data, "peaks", '[');
    for (size_t index = 0; index < levels->count; index++) {
        const struct series *series = levels->items[index];
        if (series->chart == CHART_RESIDENT && count++ < MOST_PEAKS)
            data_integers(data, (int64_t[]){series->process_id, series->peak}, 2);
    }
    data_close(data, ']');
}

void report_add_series(struct report *report)
{
    struct levels levels = {report, report_slice_dur(report), HASH_MAP_OF(struct series *)};
    CLEANUP(plan_free) struct plan counters = {0};
    CLEANUP(plan_free) struct plan allocations = {0};
    report_plan(report, EVENT_COUNTER, &counters);
    add_events(&levels, &counters);
    report_plan(report, EVENT_ALLOCATION, &allocations);
    add_events(&levels, &allocations);
    add_openings(&levels, &counters);
    ARRAY_SORT(levels.items, levels.count, by_peak);
    write_chart(&levels, CHART_RESIDENT, "resident");
    write_chart(&levels, CHART_POOLS, "pools");
    write_chart(&levels, CHART_GPU_MEMORY, "gpuMemory");
    write_chart(&levels, CHART_GPU_USE, "gpuUse");
    write_resident_peaks(&levels);
    for (size_t index = 0; index < levels.count; index++)
        free(levels.items[index]);
    free(levels.items);
    hash_map_free(&levels.by_key);
}
