/* The events of a Chrome trace that are not slices. */
#include "client/profctl/export/chrome_writer.h"

#include <inttypes.h>
#include <math.h>

/* Writes an event up to its time. A `thread_id` of 0 leaves the thread out. */
static void begin_event(struct chrome *chrome, const char *phase, int64_t process_id,
                        int64_t thread_id, struct text names, int64_t ts)
{
    struct buffer *json = chrome->json;
    int64_t pid = tracks_pid(&chrome->tracks, process_id);
    int64_t tid = thread_id ? tracks_tid(&chrome->tracks, process_id, thread_id) : 0;
    tracks_separate(&chrome->tracks);
    buffer_append_string(json, "{\"ph\":\"");
    buffer_append_string(json, phase);
    buffer_append_string(json, "\",\"pid\":");
    json_append_integer(json, pid);
    if (tid != 0) {
        buffer_append_string(json, ",\"tid\":");
        json_append_integer(json, tid);
    }
    buffer_append_byte(json, ',');
    buffer_append(json, names.data, names.size);
    chrome_append_time(chrome, ",\"ts\":", ts - chrome->base);
}

static void end_with_args(struct chrome *chrome, const struct scan *scan, const struct event *event)
{
    int64_t thread_id = scan->plan->kind == EVENT_INSTANT ? event->thread_id : 0;
    if (event->arg_count > 0 || tracks_is_shared(&chrome->tracks, thread_id)) {
        buffer_append_string(chrome->json, ",\"args\":{");
        event_append_args(chrome->json, &scan->chunk->list, event, ARGS_FOR_TRACE);
        tracks_append_true_thread(&chrome->tracks, thread_id);
        buffer_append_byte(chrome->json, '}');
    }
    buffer_append_byte(chrome->json, '}');
}

#define SCAN_OF(chrome, kind)                                                                      \
    CLEANUP(scan_end)                                                                              \
    struct scan scan = {.reader = (chrome)->reader, .plan = &(chrome)->plans[kind]}

static const struct event *next_selected(struct scan *scan)
{
    const struct event *event = scan_next(scan);
    while (event && !reader_selects(scan->reader, scan->plan->kind, event))
        event = scan_next(scan);
    return event;
}

/* ---- Instants and errors ---- */

void chrome_write_instants(struct chrome *chrome)
{
    SCAN_OF(chrome, EVENT_INSTANT);
    for (const struct event *event; (event = next_selected(&scan));) {
        begin_event(chrome, "i", scan.chunk->ref.process_id, event->thread_id,
                    reader_name(chrome->reader, event->name_id)->json, event->ts);
        buffer_append_string(chrome->json, ",\"s\":\"t\"");
        end_with_args(chrome, &scan, event);
        chrome->written[EVENT_INSTANT]++;
        if (!chrome_finish_event(chrome))
            return;
    }
}

static void write_error(struct chrome *chrome, sqlite3_stmt *row)
{
    AUTO_BUFFER names = {0};
    buffer_append_string(&names, "\"cat\":\"profd.error\",\"name\":");
    json_append_string(&names, sql_column_text(row, 4));
    sql_check_memory(&chrome->reader->sql, !names.failed);
    begin_event(chrome, "i", sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3),
                buffer_text(&names), sqlite3_column_int64(row, 0));
    buffer_append_string(chrome->json, ",\"s\":\"t\",\"args\":{\"message\":");
    json_append_string(chrome->json, sql_column_text(row, 5));
    chrome_append_stored_args(chrome, sql_column_text(row, 6));
    tracks_append_true_thread(&chrome->tracks, sqlite3_column_int64(row, 3));
    buffer_append_string(chrome->json, "}}");
    chrome->result->events++;
}

/* A few rows at a time, so that no transaction is open while the output may block. */
void chrome_write_errors(struct chrome *chrome)
{
    struct sql *sql = &chrome->reader->sql;
    int64_t ts = chrome->from;
    int64_t rowid = 0;
    for (bool has_more = true; has_more; output_drain(chrome->output)) {
        SQL_ROWS rows = SQL_QUERY(sql,
                                  "SELECT ts, rowid, process_id, thread_id, kind, message, args"
                                  " FROM main.errors WHERE ts >= ?1 AND (ts > ?1 OR rowid > ?2)"
                                  " AND ts < ?3 ORDER BY ts, rowid LIMIT 64",
                                  sql_int(ts), sql_int(rowid), sql_int(chrome->to));
        for (has_more = false; sql_next(sql, rows); has_more = true) {
            ts = sqlite3_column_int64(rows, 0);
            rowid = sqlite3_column_int64(rows, 1);
            if (selection_has_process(&chrome->reader->selection, sqlite3_column_int64(rows, 2)))
                write_error(chrome, rows);
        }
    }
}

/* ---- Counters ---- */

/* Viewers tell counters apart by name and id, and not by category. */
static bool shares_its_name(struct chrome *chrome, struct hash_map *known, int64_t process_id,
                            int64_t name_id)
{
    struct sql *sql = &chrome->reader->sql;
    const bool *answer = hash_map_get(known, MAP_KEY(process_id, name_id));
    if (answer)
        return *answer;
    bool shares =
        SQL_INT(sql, 0,
                "SELECT 1 FROM main.names AS own JOIN main.names AS other USING (name)"
                " WHERE own.name_id = ?1 AND other.name_id != ?1 AND (EXISTS (SELECT 1 FROM"
                " main.counter_marks WHERE process_id = ?2 AND name_id = other.name_id) OR EXISTS"
                " (SELECT 1 FROM main.counter_openings WHERE process_id = ?2"
                " AND name_id = other.name_id))",
                sql_int(name_id), sql_int(process_id));
    bool *entry = hash_map_put(known, MAP_KEY(process_id, name_id));
    if (entry)
        *entry = shares;
    return shares;
}

static bool write_sample(struct chrome *chrome, struct hash_map *shared_names, int64_t process_id,
                         int64_t name_id, int64_t ts, double value)
{
    if (!isfinite(value)) {
        chrome->result->samples_left_out++;
        return true;
    }
    bool needs_id = shares_its_name(chrome, shared_names, process_id, name_id);
    const struct name *name = reader_name(chrome->reader, name_id);
    begin_event(chrome, "C", process_id ? process_id : chrome_owner_of_host_counter(chrome, name),
                0, name->json, ts);
    if (needs_id) {
        buffer_append_string(chrome->json, ",\"id\":");
        json_append_string(chrome->json, name->category);
    }
    buffer_append_string(chrome->json, ",\"args\":{\"value\":");
    /* A sample must be a number, and Perfetto cannot read a subnormal one. */
    json_append_double(chrome->json, isnormal(value) ? value : 0);
    buffer_append_string(chrome->json, "}}");
    chrome->written[EVENT_COUNTER] += !starts_with(name->category.data, "profd.");
    return chrome_finish_event(chrome);
}

void chrome_write_counters(struct chrome *chrome)
{
    CLEANUP(hash_map_free) struct hash_map shared_names = HASH_MAP_OF(bool);
    size_t position = 0;
    struct map_key key;
    for (const struct counter_opening *opening;
         (opening = hash_map_next(&chrome->openings, &position, &key));)
        write_sample(chrome, &shared_names, (int64_t)key.first, (int64_t)key.second, chrome->from,
                     opening->value);
    SCAN_OF(chrome, EVENT_COUNTER);
    for (const struct event *event; (event = next_selected(&scan));) {
        if (!write_sample(chrome, &shared_names, scan.chunk->ref.process_id, event->name_id,
                          event->ts, bits_to_double(event->value)))
            return;
    }
}

/* ---- Async spans and flows ---- */

/* Programs reuse ids, so each span's own gets a number that is unique in the trace. */
static void write_async_edge(struct chrome *chrome, const char *phase, int64_t process_id,
                             const struct event *span, int64_t thread_id, int64_t ts)
{
    begin_event(chrome, phase, process_id, thread_id,
                reader_name(chrome->reader, span->name_id)->json, ts);
    buffer_printf(chrome->json, ",\"id2\":{\"local\":\"0x%" PRIx64 ".%" PRId64 "\"}",
                  (uint64_t)span->id, chrome->written[EVENT_ASYNC]);
}

void chrome_write_async_spans(struct chrome *chrome)
{
    SCAN_OF(chrome, EVENT_ASYNC);
    for (const struct event *span; (span = next_selected(&scan));) {
        int64_t process_id = scan.chunk->ref.process_id;
        chrome->written[EVENT_ASYNC]++;
        write_async_edge(chrome, "b", process_id, span, span->thread_id,
                         MAX(span->ts, chrome->from));
        buffer_append_string(chrome->json, ",\"args\":{");
        event_append_args(chrome->json, &scan.chunk->list, span, ARGS_FOR_TRACE);
        chrome_append_markers(chrome, span->ts, span->dur, span->flags);
        buffer_append_string(chrome->json, "}}");
        write_async_edge(chrome, "e", process_id, span,
                         span->other_thread_id ? span->other_thread_id : span->thread_id,
                         MIN(span->ts + span->dur, chrome->to));
        buffer_append_byte(chrome->json, '}');
        if (!chrome_finish_event(chrome))
            return;
    }
}

/* Only an imported flow has a name, or ends in another process. */
static bool write_flow(struct chrome *chrome, const struct scan *scan, const struct event *flow,
                       int64_t other_process_id)
{
    struct text names = flow->name_id ? reader_name(chrome->reader, flow->name_id)->json
                                      : text_of("\"cat\":\"flow\",\"name\":\"flow\"");
    int64_t id = ++chrome->written[EVENT_FLOW];
    begin_event(chrome, "s", scan->chunk->ref.process_id, flow->thread_id, names, flow->ts);
    buffer_printf(chrome->json, ",\"id\":%" PRId64 "}", id);
    begin_event(chrome, "f", other_process_id, flow->other_thread_id, names, flow->ts + flow->dur);
    buffer_printf(chrome->json, ",\"id\":%" PRId64 ",\"bp\":\"e\"", id);
    end_with_args(chrome, scan, flow);
    return chrome_finish_event(chrome);
}

void chrome_write_flows(struct chrome *chrome)
{
    int64_t unanswered_outs = 0;
    /* The span at an older flow's start may have expired. */
    int64_t detail_ts = reader_reach_now(chrome->reader).detail_ts;
    SCAN_OF(chrome, EVENT_FLOW);
    for (const struct event *flow; (flow = scan_next(&scan));) {
        bool has_start = overlaps_window(flow->ts, 0, chrome->from, chrome->to);
        bool has_end = overlaps_window(flow->ts + flow->dur, 0, chrome->from, chrome->to);
        unanswered_outs += has_start * ((flow->flags == FLOW_OUT) - (flow->flags == FLOW_FIRST_IN));
        if (flow->flags == FLOW_OUT || (!has_start && !has_end))
            continue;
        int64_t other_process_id =
            flow->name_id ? reader_process_of_thread(chrome->reader, flow->other_thread_id)
                          : scan.chunk->ref.process_id;
        if (!has_start || !has_end || flow->ts < detail_ts || other_process_id == 0 ||
            !selection_has_process(&chrome->reader->selection, other_process_id) ||
            !chrome_has_span(chrome, flow->span_id) ||
            !chrome_has_span(chrome, flow->other_span_id))
            chrome->result->flows_left_out++;
        else if (!write_flow(chrome, &scan, flow, other_process_id))
            return;
    }
    chrome->result->flows_left_out += MAX(unanswered_outs, 0);
}
