/* The `X` events of a Chrome trace: spans, and profd's own tracks for steps and gaps. */
#include "client/profctl/export/chrome_writer.h"

#include <inttypes.h>

#define SPANS_PER_PAGE ((uint64_t)SPAN_PAGE_WORDS * 64)

static inline char *put(char *place, const char *text, size_t size)
{
    return (char *)memcpy(place, text, size) + size;
}

#define PUT_LITERAL(place, text) put(place, text, sizeof(text) - 1)

/* Writes a clipped slice up to its arguments. `names` is its category and name as JSON. */
static inline const struct lane *begin_slice(struct chrome *chrome, struct lanes *lanes,
                                             struct text names, int64_t ts, int64_t dur)
{
    int64_t start = MAX(ts, chrome->from);
    int64_t end = MIN(ts + dur, chrome->to);
    const struct lane *lane = lanes_place(lanes, &chrome->tracks, start, end);
    struct buffer *json = chrome->json;
    if (!lane || !buffer_reserve(json, names.size + sizeof lane->prefix + 4 * DECIMAL_MAX_SIZE))
        return NULL;
    /* The lane's own name is already written, so this is never the first event. */
    char *place = PUT_LITERAL(json->data + json->size, ",\n");
    memcpy(place, lane->prefix, sizeof lane->prefix);
    place = put(place + lane->prefix_size, names.data, names.size);
    place = chrome_write_microseconds(PUT_LITERAL(place, ",\"ts\":"), start - chrome->base);
    place = chrome_write_microseconds(PUT_LITERAL(place, ",\"dur\":"), end - start);
    json->size = (size_t)(place - json->data);
    return lane;
}

const struct lane *chrome_begin_slice(struct chrome *chrome, struct lanes *lanes, struct text names,
                                      int64_t ts, int64_t dur)
{
    return begin_slice(chrome, lanes, names, ts, dur);
}

/* ---- Spans ---- */

void chrome_note_id(struct chrome *chrome, struct hash_map *pages, int64_t group, int64_t id)
{
    uint64_t bit = (uint64_t)id % SPANS_PER_PAGE;
    uint64_t *page = hash_map_put(pages, MAP_KEY((uint64_t)id / SPANS_PER_PAGE, group));
    if (page)
        page[bit / 64] |= (uint64_t)1 << bit % 64;
    sql_check_memory(&chrome->reader->sql, page);
}

bool chrome_has_id(const struct hash_map *pages, int64_t group, int64_t id)
{
    uint64_t bit = (uint64_t)id % SPANS_PER_PAGE;
    const uint64_t *page = hash_map_get(pages, MAP_KEY((uint64_t)id / SPANS_PER_PAGE, group));
    return page && (page[bit / 64] >> bit % 64 & 1);
}

bool chrome_has_span(const struct chrome *chrome, int64_t span_id)
{
    return span_id != 0 &&
           (!chrome->notes_spans || chrome_has_id(&chrome->written_spans, 0, span_id));
}

void chrome_write_spans(struct chrome *chrome)
{
    struct reader *reader = chrome->reader;
    CLEANUP(span_walk_end)
    struct span_walk walk = {.reader = reader, .plan = &chrome->plans[EVENT_SPAN]};
    CLEANUP(lanes_free) struct lanes lanes = {0};
    for (const struct event *span; (span = span_walk_next(&walk));) {
        if (!reader_passes_filters(reader, EVENT_SPAN, span))
            continue;
        const struct chunk_ref *ref = &walk.chunk->ref;
        if (UNLIKELY(ref->thread_id != lanes.thread_id || ref->process_id != lanes.process_id))
            lanes_reset(&lanes, ref->process_id, ref->thread_id, ref->thread_id ? NULL : "CUPTI");
        if (UNLIKELY(ref->kind == EVENT_GPU_CALL)) {
            if (!chrome_write_call(chrome, &lanes, walk.chunk, span))
                return;
            continue;
        }
        if (!begin_slice(chrome, &lanes, reader_name(reader, span->name_id)->json, span->ts,
                         span->dur))
            return;
        bool is_shared = tracks_is_shared(&chrome->tracks, lanes.thread_id);
        if (is_shared || span->arg_count > 0 || span->flags != 0 || span->ts < chrome->from ||
            span->ts + span->dur > chrome->to) {
            buffer_append_string(chrome->json, ",\"args\":{");
            event_append_args(chrome->json, &walk.chunk->list, span, ARGS_FOR_TRACE);
            chrome_append_markers(chrome, span->ts, span->dur, span->flags);
            if (is_shared)
                tracks_append_true_thread(&chrome->tracks, lanes.thread_id);
            buffer_append_byte(chrome->json, '}');
        }
        buffer_append_byte(chrome->json, '}');
        if (chrome->notes_spans)
            chrome_note_id(chrome, &chrome->written_spans, 0, span->id);
        chrome->written[EVENT_SPAN]++;
        if (!chrome_finish_event(chrome))
            return;
    }
}

/* ---- profd's own tracks ---- */

static bool write_step(struct chrome *chrome, struct lanes *lanes, sqlite3_stmt *row)
{
    int64_t ts = sqlite3_column_int64(row, 0);
    int64_t dur = sqlite3_column_int64(row, 1);
    int64_t number = sqlite3_column_int64(row, 2);
    bool is_open = sqlite3_column_int(row, 3);
    if (is_open)
        dur = MIN(dur, chrome->reader->known_until - ts);
    if (!overlaps_window(ts, dur, chrome->from, chrome->to))
        return true;
    char names[96];
    snprintf(names, sizeof names, "\"cat\":\"profd.step\",\"name\":\"step %" PRId64 "\"", number);
    if (!begin_slice(chrome, lanes, text_of(names), ts, dur))
        return false;
    buffer_append_string(chrome->json, ",\"args\":{\"step\":");
    json_append_safe_integer(chrome->json, number);
    chrome_append_stored_args(chrome, sql_column_text(row, 4));
    chrome_append_markers(chrome, ts, dur, is_open ? EVENT_OPEN : 0);
    buffer_append_string(chrome->json, "}}");
    return true;
}

/* A few rows at a time, so that no transaction is open while the output may block. */
static int64_t write_some_steps(struct chrome *chrome, struct lanes *lanes, int64_t from)
{
    struct sql *sql = &chrome->reader->sql;
    SQL_ROWS rows =
        SQL_QUERY(sql,
                  "SELECT ts, dur, step, open, args FROM main.steps WHERE process_id = ?"
                  " AND ts >= ? AND ts < ? ORDER BY ts LIMIT 256",
                  sql_int(lanes->process_id), sql_int(from), sql_int(chrome->to));
    int64_t next = INT64_MAX;
    while (sql_next(sql, rows) && write_step(chrome, lanes, rows))
        next = sqlite3_column_int64(rows, 0) + 1;
    return next;
}

void chrome_write_steps(struct chrome *chrome)
{
    struct sql *sql = &chrome->reader->sql;
    CLEANUP(lanes_free) struct lanes lanes = {0};
    int64_t process_id = 0;
    while (
        (process_id = SQL_INT(sql, 0, "SELECT min(process_id) FROM main.steps WHERE process_id > ?",
                              sql_int(process_id))) > 0) {
        if (!selection_has_process(&chrome->reader->selection, process_id))
            continue;
        lanes_reset(&lanes, process_id, 0, "steps");
        int64_t from = SQL_INT(sql, chrome->from,
                               "SELECT max(ts) FROM main.steps WHERE process_id = ? AND ts <= ?",
                               sql_int(process_id), sql_int(chrome->from));
        while ((from = write_some_steps(chrome, &lanes, from)) != INT64_MAX)
            output_drain(chrome->output);
    }
}

static int compare_by_process(const void *first, const void *second)
{
    const struct gap *a = *(const struct gap *const *)first;
    const struct gap *b = *(const struct gap *const *)second;
    return a->process_id != b->process_id ? COMPARE(a->process_id, b->process_id) : COMPARE(a, b);
}

static bool write_gap(struct chrome *chrome, struct lanes *lanes, const struct gap *gap)
{
    AUTO_BUFFER name = {0};
    AUTO_BUFFER names = {0};
    buffer_printf(&name, "missing: %s", gap->reason);
    buffer_append_string(&names, "\"cat\":\"profd.missing\",\"name\":");
    json_append_string(&names, buffer_text(&name));
    if (!sql_check_memory(&chrome->reader->sql, !names.failed) ||
        !begin_slice(chrome, lanes, buffer_text(&names), gap->from, gap->to - gap->from))
        return false;
    if (gap->events >= 0)
        buffer_printf(chrome->json, ",\"args\":{\"events\":%" PRId64 "}}", gap->events);
    else
        buffer_append_string(chrome->json, ",\"args\":{\"events\":\"unknown\"}}");
    output_drain(chrome->output);
    return true;
}

void chrome_write_gaps(struct chrome *chrome)
{
    gaps_add_expired(chrome->reader, &chrome->result->gaps, &chrome->result->gap_count);
    size_t count = chrome->result->gap_count;
    AUTO_FREE const struct gap **gaps = calloc(count + 1, sizeof(struct gap *));
    if (!gaps) {
        sql_check_memory(&chrome->reader->sql, false);
        return;
    }
    for (size_t index = 0; index < count; index++)
        gaps[index] = &chrome->result->gaps[index];
    qsort(gaps, count, sizeof(struct gap *), compare_by_process);
    CLEANUP(lanes_free) struct lanes lanes = {0};
    for (size_t index = 0; index < count; index++) {
        if (index == 0 || gaps[index]->process_id != lanes.process_id)
            lanes_reset(&lanes, gaps[index]->process_id, 0, "missing");
        if (!write_gap(chrome, &lanes, gaps[index]))
            return;
    }
}
