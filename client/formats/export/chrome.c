/* Chrome trace JSON: one object, with an event on each line of its `traceEvents`. */
#include "client/formats/export/chrome_text.h"
#include "client/formats/export/timeline/encoder.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define FIRST_TRACK_PLACE (-100000000)
#define SLICE_PREFIX_ROOM 48 /* with ids of up to ten digits */

/* What the end of an event has to do, beyond closing it. */
enum {
    CLOSE_ARGUMENTS = 1,
    END_ASYNC = 2,
};

/* A name's JSON with room after it, so that it is copied without a look at its size. */
struct short_name {
    int64_t id;
    size_t size; /* 0 while there is none */
    char json[80];
};

struct chrome {
    struct encoder encoder;
    struct buffer *json;
    bool has_events;
    unsigned duties;

    struct track slice_track;
    char slice_prefix[SLICE_PREFIX_ROOM]; /* an `X` event on that track, up to its name */
    size_t slice_prefix_size;
    struct last_start last_start;

    struct escaped_strings escaped;
    struct buffer names; /* of an event whose name came without JSON */
    const struct name *async_name;
    struct passage async;
    uint64_t async_id;

    struct short_name short_names[4096]; /* by the last bits of the id */
};

static inline struct chrome *chrome_of(struct encoder *encoder)
{
    return (struct chrome *)encoder;
}

/* ---- The file ---- */

static void start(struct encoder *encoder, struct text rank)
{
    struct buffer *json = chrome_of(encoder)->json = &encoder->output->pending;
    buffer_printf(json, "{\"displayTimeUnit\":\"ns\",\"baseTimeNanoseconds\":%" PRId64,
                  encoder->base);
    /* HolisticTraceAnalysis finds a file's rank by a pattern that needs the space. */
    if (rank.size > 0)
        buffer_printf(json, ",\"distributedInfo\": %.*s", (int)rank.size, rank.data);
    buffer_append_string(json, ",\"traceEvents\":[");
}

static void finish(struct encoder *encoder, struct text summary)
{
    struct chrome *chrome = chrome_of(encoder);
    buffer_append_string(chrome->json, "\n],\n\"profd\":");
    buffer_append(chrome->json, summary.data, summary.size);
    buffer_append_string(chrome->json, "}\n");
    buffer_free(&chrome->names);
    escaped_strings_free(&chrome->escaped);
}

/* Every other event is on a track that has been named, so only this can be the first. */
static void name_track(struct encoder *encoder, struct track track, struct text name)
{
    struct chrome *chrome = chrome_of(encoder);
    buffer_printf(
        chrome->json,
        "%s\n{\"ph\":\"M\",\"pid\":%d,\"tid\":%d,\"name\":\"%s_name\",\"args\":{\"name\":",
        chrome->has_events ? "," : "", track.pid, track.tid ? track.tid : track.pid,
        track.tid ? "thread" : "process");
    json_append_string(chrome->json, name);
    buffer_append_string(chrome->json, "}}");
    chrome->has_events = true;
}

static void place_track(struct encoder *encoder, struct track track, int64_t place)
{
    buffer_printf(chrome_of(encoder)->json,
                  ",\n{\"ph\":\"M\",\"pid\":%d,\"tid\":%d,\"name\":\"thread_sort_index\","
                  "\"args\":{\"sort_index\":%" PRId64 "}}",
                  track.pid, track.tid, place);
}

/* Tracks that are given no place have 0, and come after these. */
static void name_chart(struct encoder *encoder, struct track chart, struct track thread,
                       struct text name)
{
    int64_t place = FIRST_TRACK_PLACE + 2 * (int64_t)thread.tid;
    name_track(encoder, chart, name);
    place_track(encoder, thread, place);
    place_track(encoder, chart, place + 1);
}

/* ---- Events ---- */

static NOINLINE struct text escape_names(struct chrome *chrome, const struct name *name)
{
    struct buffer *names = &chrome->names;
    buffer_clear(names);
    buffer_append_string(names, "\"cat\":");
    json_append_string(names, name->category);
    buffer_append_string(names, ",\"name\":");
    json_append_string(names, name->text);
    chrome->json->failed |= names->failed;
    return buffer_text(names);
}

static inline struct text names_of(struct chrome *chrome, const struct name *name)
{
    return LIKELY(name->json.size > 0) ? name->json : escape_names(chrome, name);
}

static NOINLINE void enter_track(struct chrome *chrome, struct track track)
{
    chrome->slice_track = track;
    chrome->slice_prefix_size =
        (size_t)snprintf(chrome->slice_prefix, sizeof chrome->slice_prefix,
                         ",\n{\"ph\":\"X\",\"pid\":%d,\"tid\":%d,", track.pid, track.tid);
}

/* For all of a slice but its name and the arguments in its braces. */
#define SLICE_ROOM (SLICE_PREFIX_ROOM + 6 * DECIMAL_MAX_SIZE)

static inline char *put_slice_prefix(const struct chrome *chrome, char *place)
{
    memcpy(place, chrome->slice_prefix, sizeof chrome->slice_prefix);
    return place + chrome->slice_prefix_size;
}

static inline char *put_extent(struct chrome *chrome, char *place, int64_t start, int64_t dur)
{
    place = put_start(&chrome->last_start, place, start - chrome->encoder.base);
    return put_microseconds(PUT_LITERAL(place, ",\"dur\":"), dur);
}

static void begin_slice(struct encoder *encoder, struct track track, const struct name *name,
                        int64_t start, int64_t end)
{
    struct chrome *chrome = chrome_of(encoder);
    if (UNLIKELY(memcmp(&track, &chrome->slice_track, sizeof track) != 0))
        enter_track(chrome, track);
    struct text names = names_of(chrome, name);
    struct buffer *json = chrome->json;
    if (!buffer_reserve(json, SLICE_ROOM + names.size))
        return;
    char *place = put(put_slice_prefix(chrome, json->data + json->size), names.data, names.size);
    json->size = (size_t)(put_extent(chrome, place, start, end - start) - json->data);
}

/* Writes an event up to its time. */
static void begin_point(struct chrome *chrome, char phase, struct track track,
                        const struct name *name, int64_t ts)
{
    struct text names = names_of(chrome, name);
    struct buffer *json = chrome->json;
    if (!buffer_reserve(json, names.size + 8 * DECIMAL_MAX_SIZE))
        return;
    char *place = PUT_LITERAL(json->data + json->size, ",\n{\"ph\":\"");
    *place++ = phase;
    place = decimal_write(PUT_LITERAL(place, "\",\"pid\":"), (uint64_t)track.pid);
    if (track.tid != 0)
        place = decimal_write(PUT_LITERAL(place, ",\"tid\":"), (uint64_t)track.tid);
    place = put(PUT_LITERAL(place, ","), names.data, names.size);
    place = put_microseconds(PUT_LITERAL(place, ",\"ts\":"), ts - chrome->encoder.base);
    json->size = (size_t)(place - json->data);
}

static void write_sample(struct encoder *encoder, const struct name *name,
                         const struct sample *sample)
{
    struct chrome *chrome = chrome_of(encoder);
    begin_point(chrome, 'C', (struct track){sample->pid, 0}, name, sample->ts);
    if (sample->shares_name) {
        buffer_append_string(chrome->json, ",\"id\":");
        json_append_string(chrome->json, name->category);
    }
    buffer_append_string(chrome->json, ",\"args\":{\"value\":");
    /* A sample must be a number, and Perfetto cannot read a subnormal one. */
    json_append_double(chrome->json, isnormal(sample->value) ? sample->value : 0);
    buffer_append_string(chrome->json, "}}");
}

static void begin_instant(struct encoder *encoder, struct track track, const struct name *name,
                          int64_t ts)
{
    begin_point(chrome_of(encoder), 'i', track, name, ts);
    buffer_append_string(chrome_of(encoder)->json, ",\"s\":\"t\"");
}

/* Programs reuse ids, so each span's own gets a number that is unique in the trace. */
static void begin_async_edge(struct chrome *chrome, char phase, struct track track, int64_t ts)
{
    begin_point(chrome, phase, track, chrome->async_name, ts);
    buffer_printf(chrome->json, ",\"id2\":{\"local\":\"0x%" PRIx64 ".%" PRId64 "\"}",
                  chrome->async_id, chrome->async.serial);
}

static void begin_async(struct encoder *encoder, const struct name *name,
                        const struct passage *passage, uint64_t id)
{
    struct chrome *chrome = chrome_of(encoder);
    chrome->async_name = name;
    chrome->async = *passage;
    chrome->async_id = id;
    begin_async_edge(chrome, 'b', passage->start_track, passage->start);
    buffer_append_string(chrome->json, ",\"args\":{");
    chrome->duties = CLOSE_ARGUMENTS | END_ASYNC;
}

static void begin_flow(struct encoder *encoder, const struct name *name,
                       const struct passage *passage)
{
    struct chrome *chrome = chrome_of(encoder);
    begin_point(chrome, 's', passage->start_track, name, passage->start);
    buffer_append_string(chrome->json, ",\"id\":");
    json_append_integer(chrome->json, passage->serial);
    buffer_append_byte(chrome->json, '}');
    begin_point(chrome, 'f', passage->end_track, name, passage->end);
    buffer_append_string(chrome->json, ",\"id\":");
    json_append_integer(chrome->json, passage->serial);
    buffer_append_string(chrome->json, ",\"bp\":\"e\"");
}

static inline void open_arguments(struct chrome *chrome)
{
    if (!(chrome->duties & CLOSE_ARGUMENTS))
        buffer_append_string(chrome->json, ",\"args\":{");
    chrome->duties |= CLOSE_ARGUMENTS;
}

/* profd's own keys need no escapes. */
static inline void append_key(struct buffer *json, struct text key)
{
    if (!buffer_reserve(json, key.size + sizeof ",\"\":"))
        return;
    char *place = json->data + json->size;
    if (json->size > 0 && place[-1] != '{')
        *place++ = ',';
    place = put(PUT_LITERAL(place, "\""), key.data, key.size);
    json->size = (size_t)(PUT_LITERAL(place, "\":") - json->data);
}

static void add_value(struct encoder *encoder, struct text key, const struct value *value)
{
    struct buffer *json = chrome_of(encoder)->json;
    open_arguments(chrome_of(encoder));
    append_key(json, key);
    switch (value->type) {
    case VALUE_TRUE:
        buffer_append_string(json, "true");
        break;
    case VALUE_INTEGER:
        json_append_safe_integer(json, value->integer);
        break;
    case VALUE_TIME:
        append_microseconds(json, "", value->integer - encoder->base);
        break;
    case VALUE_DURATION:
        append_microseconds(json, "", value->integer);
        break;
    case VALUE_REAL:
        json_append_safe_double(json, value->real);
        break;
    case VALUE_TEXT:
        json_append_string(json, value->text);
        break;
    }
}

static void add_arguments(struct encoder *encoder, const struct event_list *list,
                          const struct event *event)
{
    open_arguments(chrome_of(encoder));
    event_append_args(chrome_of(encoder)->json, list, event, ARGS_FOR_TRACE,
                      &chrome_of(encoder)->escaped);
}

static NOINLINE void end_event_slowly(struct chrome *chrome)
{
    if (chrome->duties & CLOSE_ARGUMENTS)
        buffer_append_byte(chrome->json, '}');
    if (chrome->duties & END_ASYNC) {
        buffer_append_byte(chrome->json, '}');
        begin_async_edge(chrome, 'e', chrome->async.end_track, chrome->async.end);
    }
    buffer_append_byte(chrome->json, '}');
    chrome->duties = 0;
}

static void end_event(struct encoder *encoder)
{
    struct chrome *chrome = chrome_of(encoder);
    struct buffer *json = chrome->json;
    if (LIKELY(chrome->duties == 0 && json->size < json->capacity))
        json->data[json->size++] = '}';
    else
        end_event_slowly(chrome);
}

/* ---- Plain spans ----
 *
 * Most are put together from text that an earlier span has left, with one look at the room. The
 * functions that do so give NULL where they cannot, and the span is then written as any slice is.
 */

enum {
    LONGEST_QUICK_TEXT = 256,
    MOST_QUICK_ARGS = 16,
    QUICK_SPAN_ROOM =
        SLICE_ROOM + sizeof(struct short_name) + MOST_QUICK_ARGS * (2 * LONGEST_QUICK_TEXT + 1),
};

static inline char *put_escaped(char *place, struct text text)
{
    memcpy(place, text.data, ESCAPED_SLACK);
    if (text.size > ESCAPED_SLACK)
        memcpy(place, text.data, text.size);
    return place + text.size;
}

static inline bool is_quick(struct text text)
{
    return LIKELY(text.size > 0 && text.size <= LONGEST_QUICK_TEXT);
}

static inline char *put_argument(const struct chrome *chrome, char *place,
                                 const struct event_list *list, struct arg arg)
{
    struct text key = escaped_strings_find(&chrome->escaped, list, arg.key, true);
    if (!is_quick(key))
        return NULL;
    place = put_escaped(place, key);
    if (arg.type == ARG_INT && (uint64_t)arg.value <= JSON_LARGEST_EXACT)
        return decimal_write(place, (uint64_t)arg.value);
    if (arg.type == ARG_STRING) {
        struct text text = escaped_strings_find(&chrome->escaped, list, (size_t)arg.value, false);
        return is_quick(text) ? put_escaped(place, text) : NULL;
    }
    if (arg.type == ARG_JSON) {
        struct text text = string_table_get(&list->strings, (size_t)arg.value);
        return is_quick(text) ? put(place, text.data, text.size) : NULL;
    }
    return NULL;
}

static inline char *put_arguments(const struct chrome *chrome, char *place,
                                  const struct event_list *list, const struct event *span)
{
    if (span->arg_count > MOST_QUICK_ARGS)
        return NULL;
    place = PUT_LITERAL(place, ",\"args\":{");
    const struct arg *arg = list->args + span->first_arg;
    for (const struct arg *end = arg + span->arg_count; arg < end; arg++) {
        place = put_argument(chrome, place, list, *arg);
        if (!place)
            return NULL;
        *place++ = ',';
    }
    return PUT_LITERAL(place - 1, "}}");
}

static inline struct short_name *short_name_of(struct chrome *chrome, const struct event *span)
{
    return &chrome->short_names[(uint64_t)span->name_id % COUNT_OF(chrome->short_names)];
}

static inline char *put_span(struct chrome *chrome, char *place, const struct event_list *list,
                             const struct event *span)
{
    const struct short_name *name = short_name_of(chrome, span);
    if (UNLIKELY(name->id != span->name_id || name->size == 0))
        return NULL;
    place = put_slice_prefix(chrome, place);
    memcpy(place, name->json, sizeof name->json);
    place = put_extent(chrome, place + name->size, span->ts, span->dur);
    return span->arg_count > 0 ? put_arguments(chrome, place, list, span) : PUT_LITERAL(place, "}");
}

static NOINLINE void write_span_slowly(struct chrome *chrome, struct reader *reader,
                                       const struct event_list *list, const struct event *span)
{
    const struct name *name = reader_name(reader, span->name_id);
    struct short_name *known = short_name_of(chrome, span);
    if (name->json.size <= sizeof known->json) {
        known->id = span->name_id;
        known->size = name->json.size;
        memcpy(known->json, name->json.data, name->json.size);
    }
    begin_slice(&chrome->encoder, chrome->slice_track, name, span->ts, span->ts + span->dur);
    if (span->arg_count > 0)
        add_arguments(&chrome->encoder, list, span);
    end_event(&chrome->encoder);
}

static void write_plain_spans(struct encoder *encoder, struct plain_spans *spans)
{
    struct chrome *chrome = chrome_of(encoder);
    struct buffer *json = chrome->json;
    if (output_has_block(encoder->output) ||
        !buffer_reserve(json, OUTPUT_BLOCK_SIZE + QUICK_SPAN_ROOM - json->size))
        return;
    if (UNLIKELY(memcmp(&spans->slices.track, &chrome->slice_track, sizeof(struct track)) != 0))
        enter_track(chrome, spans->slices.track);
    struct plain_spans run = *spans; /* a copy can stay in registers */
    size_t size = json->size;
    for (const struct event *span; size < OUTPUT_BLOCK_SIZE && (span = plain_spans_take(&run));) {
        output_thread_prefetch(json->data + size);
        char *end = put_span(chrome, json->data + size, run.list, span);
        if (LIKELY(end)) {
            size = (size_t)(end - json->data);
        } else {
            json->size = size;
            write_span_slowly(chrome, run.reader, run.list, span);
            size = json->size;
        }
    }
    json->size = size;
    *spans = run;
}

static const struct encoding encoding = {
    .state_size = sizeof(struct chrome),
    .start = start,
    .finish = finish,
    .name_track = name_track,
    .name_chart = name_chart,
    .write_sample = write_sample,
    .begin_slice = begin_slice,
    .write_plain_spans = write_plain_spans,
    .begin_instant = begin_instant,
    .begin_async = begin_async,
    .begin_flow = begin_flow,
    .add_value = add_value,
    .add_arguments = add_arguments,
    .end_event = end_event,
};

static int write_trace(const struct export_job *job)
{
    return timeline_write(job, &encoding);
}

const struct export_format chrome_format = {
    .name = "chrome",
    .file = {".json .trace ", "Chrome JSON", "profctl export -o trace.json"},
    .is_trace = true,
    .is_read_whole = true,
    .write = write_trace,
};
