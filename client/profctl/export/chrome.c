/* A Chrome trace as a whole: its head, the order of its parts, and the summary at its end. */
#include "client/profctl/export/chrome_writer.h"

#include "client/profctl/gap_report.h"
#include "client/profctl/messages.h"
#include "common/clock.h"

#include <inttypes.h>

bool chrome_finish_event_slowly(struct chrome *chrome)
{
    output_write_pending(chrome->output);
    progress_show("exporting", (uint64_t)chrome->result->events, chrome->planned_events);
    return chrome->output->error == 0;
}

void chrome_append_time(struct chrome *chrome, const char *before, int64_t nanoseconds)
{
    char digits[DECIMAL_MAX_SIZE];
    buffer_append_string(chrome->json, before);
    buffer_append(chrome->json, digits,
                  (size_t)(chrome_write_microseconds(digits, nanoseconds) - digits));
}

static void append_marker(struct buffer *json, const char *marker)
{
    bool is_first = json->size > 0 && json->data[json->size - 1] == '{';
    buffer_printf(json, "%s\"%s\":true", is_first ? "" : ",", marker);
}

void chrome_append_markers(struct chrome *chrome, int64_t ts, int64_t dur, int64_t flags)
{
    if (ts < chrome->from || ts + dur > chrome->to) {
        append_marker(chrome->json, "clipped");
        chrome_append_time(chrome, ",\"true_ts\":", ts - chrome->base);
        chrome_append_time(chrome, ",\"true_dur\":", dur);
    }
    if (flags & EVENT_OPEN)
        append_marker(chrome->json, "open");
    if (flags & EVENT_START_UNKNOWN)
        append_marker(chrome->json, "start_unknown");
    if (flags & EVENT_ERROR)
        append_marker(chrome->json, "error");
}

/* As text: the stored JSON has integers that a viewer would round, and keys that could clash. */
void chrome_append_stored_args(struct chrome *chrome, struct text args)
{
    if (args.size <= strlen("{}"))
        return;
    buffer_append_string(chrome->json, ",\"args\":");
    json_append_string(chrome->json, args);
}

static void take_snapshot(struct chrome *chrome)
{
    static const enum event_kind kinds[] = {EVENT_SPAN,     EVENT_INSTANT, EVENT_COUNTER,
                                            EVENT_ASYNC,    EVENT_FLOW,    EVENT_BIRTH,
                                            EVENT_GPU_WORK, EVENT_GPU_CALL};
    SQL_ROWS pin = reader_pin(chrome->reader);
    for (size_t index = 0; index < COUNT_OF(kinds); index++) {
        struct plan *plan = &chrome->plans[kinds[index]];
        plan_make(chrome->reader, kinds[index], &PLAN_EVERYTHING, plan);
        for (size_t chunk = 0; chunk < plan->count; chunk++)
            chrome->planned_events += (uint64_t)plan->chunks[chunk].events;
    }
    plan_absorb(chrome->reader, &chrome->plans[EVENT_SPAN], &chrome->plans[EVENT_GPU_CALL]);
    sharing_init(&chrome->tracks.sharing, chrome->reader, &chrome->plans[EVENT_SPAN]);
    counters_find_openings(chrome->reader, &chrome->plans[EVENT_COUNTER], &chrome->openings);
    chrome->result->gaps = gaps_find(chrome->reader, &chrome->result->gap_count);
}

static void write_missing(struct chrome *chrome)
{
    struct buffer *json = chrome->json;
    buffer_append_string(json, ",\"missing\":[");
    for (size_t index = 0; index < chrome->result->gap_count; index++) {
        const struct gap *gap = &chrome->result->gaps[index];
        buffer_append_string(json, index > 0 ? ",\n{\"reason\":" : "\n{\"reason\":");
        json_append_string(json, text_of(gap->reason));
        chrome_append_time(chrome, ",\"ts\":", gap->from - chrome->base);
        chrome_append_time(chrome, ",\"dur\":", gap->to - gap->from);
        if (gap->process_id != 0)
            buffer_printf(json, ",\"pid\":%" PRId64, reader_pid(chrome->reader, gap->process_id));
        else
            buffer_append_string(json, ",\"pid\":null");
        if (gap->events >= 0)
            buffer_printf(json, ",\"events\":%" PRId64 "}", gap->events);
        else
            buffer_append_string(json, ",\"events\":null}");
        output_drain(chrome->output);
    }
    buffer_append_byte(json, ']');
}

static void write_not_collected(struct chrome *chrome)
{
    CLEANUP(string_table_free) struct string_table sentences = {0};
    gaps_find_in_collectors(chrome->reader, &sentences);
    for (uint32_t index = 0; index < sentences.count; index++) {
        buffer_append_string(chrome->json, index > 0 ? "," : ",\"not_collected\":[");
        json_append_string(chrome->json, string_table_get(&sentences, index));
    }
    buffer_append_string(chrome->json, sentences.count > 0 ? "]" : "");
}

static void write_filters(struct chrome *chrome)
{
    const struct selection *selection = &chrome->reader->selection;
    struct buffer *json = chrome->json;
    buffer_printf(json, ",\"filters\":{\"all_processes\":%s,\"categories\":[",
                  selection->processes ? "false" : "true");
    for (size_t index = 0; index < selection->category_count; index++) {
        buffer_append_string(json, index > 0 ? "," : "");
        json_append_string(json, text_of(selection->categories[index]));
    }
    chrome_append_time(chrome, "],\"min_dur\":", selection->least_dur);
    buffer_append_byte(json, '}');
}

/* The data is whole up to the first gap that is about how far it reaches. */
static void write_gpu_summary(struct chrome *chrome)
{
    const int64_t *written = chrome->written;
    int64_t until = chrome->to;
    for (size_t index = 0; index < chrome->result->gap_count; index++) {
        const struct gap *gap = &chrome->result->gaps[index];
        if (starts_with(gap->reason, "gpu_") && gap->events < 0 &&
            strcmp(gap->reason, "gpu_late") != 0)
            until = MIN(until, gap->from);
    }
    if (written[EVENT_GPU_WORK] + written[EVENT_GPU_CALL] == 0 && until == chrome->to)
        return;
    buffer_printf(chrome->json, ",\"gpu\":{\"work\":%" PRId64 ",\"calls\":%" PRId64,
                  written[EVENT_GPU_WORK], written[EVENT_GPU_CALL]);
    chrome_append_time(chrome, ",\"until\":", until - chrome->base);
    buffer_append_byte(chrome->json, '}');
}

static void write_summary(struct chrome *chrome, const struct session_summary *session)
{
    struct buffer *json = chrome->json;
    const int64_t *written = chrome->written;
    buffer_append_string(json, "\n],\n\"profd\":{\"release\":\"" PROFD_RELEASE "\",\"session\":");
    json_append_string(json, text_of(session->name));
    buffer_printf(json, ",\"from\":\"%" PRId64 "\",\"to\":\"%" PRId64 "\"", chrome->from,
                  chrome->to);
    write_filters(chrome);
    buffer_printf(json,
                  ",\"counts\":{\"spans\":%" PRId64 ",\"instants\":%" PRId64
                  ",\"counter_samples\":%" PRId64 ",\"async_spans\":%" PRId64 ",\"flows\":%" PRId64
                  "},\"left_out\":{\"flows\":%" PRId64 ",\"counter_samples\":%" PRId64 "}",
                  written[EVENT_SPAN], written[EVENT_INSTANT], written[EVENT_COUNTER],
                  written[EVENT_ASYNC], written[EVENT_FLOW], chrome->result->flows_left_out,
                  chrome->result->samples_left_out);
    write_gpu_summary(chrome);
    write_not_collected(chrome);
    write_missing(chrome);
    buffer_append_string(json, "}}\n");
}

/* HolisticTraceAnalysis finds a file's rank by a pattern that needs these spaces. */
static void write_rank(struct chrome *chrome)
{
    struct reader *reader = chrome->reader;
    SQL_ROWS rows = SQL_QUERY(&reader->sql,
                              "SELECT process_id, rank, world_size FROM main.processes WHERE rank"
                              " >= 0 AND start_ts < ?2 AND (end_ts IS NULL OR end_ts >= ?1)",
                              sql_int(chrome->from), sql_int(chrome->to));
    int64_t rank = -1;
    int64_t world_size = 0;
    while (sql_next(&reader->sql, rows)) {
        if (!selection_has_process(&reader->selection, sqlite3_column_int64(rows, 0)))
            continue;
        if (rank >= 0 && rank != sqlite3_column_int64(rows, 1))
            return;
        rank = sqlite3_column_int64(rows, 1);
        world_size = MAX(world_size, sqlite3_column_int64(rows, 2));
    }
    if (rank < 0)
        return;
    buffer_printf(chrome->json, ",\"distributedInfo\": {\"rank\": %" PRId64, rank);
    if (world_size > 0)
        buffer_printf(chrome->json, ", \"world_size\": %" PRId64, world_size);
    buffer_append_byte(chrome->json, '}');
}

void export_chrome(struct view *view, struct output *output, struct export_result *result)
{
    /* A viewer can bind flows only to slices that it has already read. What is missing is known
     * only at the end. */
    static void (*const parts[])(struct chrome *) = {
        chrome_write_early_launches, chrome_write_steps,    chrome_write_spans,
        chrome_write_instants,       chrome_write_errors,   chrome_write_counters,
        chrome_write_async_spans,    chrome_write_gpu_work, chrome_write_flows,
        chrome_write_births,         chrome_write_gaps,
    };
    struct reader *reader = &view->reader;
    const struct selection *selection = &reader->selection;
    struct chrome chrome = {.reader = reader,
                            .output = output,
                            .json = &output->pending,
                            .result = result,
                            .from = selection->from,
                            .to = selection->to,
                            .written_calls = HASH_MAP_OF(uint64_t[SPAN_PAGE_WORDS]),
                            .openings = HASH_MAP_OF(struct counter_opening),
                            .written_spans = HASH_MAP_OF(uint64_t[SPAN_PAGE_WORDS])};
    tracks_init(&chrome.tracks, reader, chrome.json);
    take_snapshot(&chrome);
    /* A base of whole seconds is exact even for a reader that holds it as a double. */
    chrome.base = chrome_find_early_launches(&chrome) / SECOND * SECOND;
    chrome.notes_spans = chrome.plans[EVENT_FLOW].count > 0 &&
                         (selection->category_count > 0 || selection->least_dur > 0);
    buffer_printf(chrome.json, "{\"displayTimeUnit\":\"ns\",\"baseTimeNanoseconds\":%" PRId64,
                  chrome.base);
    write_rank(&chrome);
    buffer_append_string(chrome.json, ",\"traceEvents\":[");
    for (size_t index = 0; index < COUNT_OF(parts) && !output->error && !reader->sql.error; index++)
        parts[index](&chrome);
    write_summary(&chrome, &view->session);

    for (size_t kind = 0; kind < EVENT_KIND_END; kind++)
        plan_free(&chrome.plans[kind]);
    tracks_free(&chrome.tracks);
    hash_map_free(&chrome.openings);
    hash_map_free(&chrome.written_calls);
    free(chrome.early_launches);
    hash_map_free(&chrome.written_spans);
}
