#include "proto/wire/time_coding.h"
#include "schema/codec/chunk_format.h"
#include "schema/codec/redacted_args.h"
#include "schema/codec/span_prediction.h"

#include <errno.h>

/* One that is all 0 is left out. */
static void append_column(struct chunk_codec *codec, enum event_kind kind, enum event_field field,
                          const uint8_t *start, const uint8_t *end)
{
    if (start < end && (start[0] != 0 || memcmp(start, start + 1, (size_t)(end - start) - 1) != 0))
        chunk_append_section(codec, field, choose_coding(kind, field), text_between(start, end));
}

/* A line more, so that columns which advance together do not meet in one set of the cache. */
static size_t column_room(size_t count)
{
    return count * VARINT_MAX_SIZE + 64;
}

/* ---- Fields ---- */

static inline uint8_t *write_column(uint8_t *output, const struct event_list *list, size_t field,
                                    enum coding coding)
{
    uint64_t previous = 0;
    for (const struct event *event = list->events, *end = event + list->count; event < end;
         event++) {
        uint64_t value = (uint64_t)event->fields[field];
        output =
            varint_write_wide(output, coding == CODING_DOUBLE ? __builtin_bswap64(value ^ previous)
                                                              : zigzag(value - previous));
        previous = coding == CODING_PLAIN ? 0 : value;
    }
    return output;
}

static void encode_field(struct chunk_codec *codec, enum event_kind kind,
                         const struct event_list *list, enum event_field field, uint8_t *scratch)
{
    enum coding coding = choose_coding(kind, field);
    /* Spelt out so that each coding gets a loop of its own. */
    uint8_t *end = NULL;
    if (coding == CODING_PLAIN)
        end = write_column(scratch, list, field, CODING_PLAIN);
    else if (coding == CODING_DIFFERENCE)
        end = write_column(scratch, list, field, CODING_DIFFERENCE);
    else
        end = write_column(scratch, list, field, CODING_DOUBLE);
    append_column(codec, kind, field, scratch, end);
}

static void encode_fields(struct chunk_codec *codec, enum event_kind kind,
                          const struct event_list *list)
{
    int64_t bits_in_use[FIELD_COUNT] = {0};
    for (size_t index = 0; index < list->count; index++) {
#pragma GCC unroll 16
        for (size_t field = 0; field < FIELD_COUNT; field++)
            bits_in_use[field] |= list->events[index].fields[field];
    }
    for (enum event_field field = 0; field < FIELD_COUNT; field++) {
        if (bits_in_use[field] != 0)
            encode_field(codec, kind, list, field, (uint8_t *)codec->section.data);
    }
}

/* ---- Spans ---- */

/* Each part of the scratch space holds one column. */
struct span_columns {
    uint8_t *starts[FIELD_COUNT];
    uint8_t *ends[FIELD_COUNT]; /* NULL for one that is not written yet */
    bool has_rare_fields;
};

static inline uint64_t surprise(int64_t value, uint64_t predicted)
{
    return zigzag((uint64_t)value - predicted);
}

/* A chunk's spans do not fit the nearest cache, so their usual columns are written in one pass. */
static ALWAYS_INLINE void write_span_columns(struct span_columns *columns,
                                             const struct event *restrict spans, size_t count,
                                             uint64_t *restrict unexplained, bool has_time_coding)
{
    struct time_writer ts_times = time_writer_of(columns->starts[FIELD_TS], count);
    struct time_writer dur_times = time_writer_of(columns->starts[FIELD_DUR], count);
    uint8_t *restrict ts = columns->starts[FIELD_TS];
    uint8_t *restrict dur = columns->starts[FIELD_DUR];
    uint8_t *restrict id = columns->starts[FIELD_ID];
    uint8_t *restrict parent = columns->starts[FIELD_SPAN_ID];
    uint8_t *restrict name = columns->starts[FIELD_NAME_ID];
    uint8_t *restrict depth = columns->starts[FIELD_DEPTH];
    struct nesting nesting;
    nesting.height = 0;
    int64_t rare = 0;
    for (size_t index = 0; index < count; index++) {
        const struct event *span = &spans[index];
        struct prediction prediction = span_predict(&nesting, spans, index, span->depth);
        unexplained[index] = (uint64_t)span->child_dur;
        if (is_predicted_child(spans, prediction, span->span_id))
            unexplained[prediction.above] -= (uint64_t)span->dur;
        if (has_time_coding) {
            time_write(&ts_times, (uint64_t)span->ts - prediction.ts);
            time_write(&dur_times, (uint64_t)span->dur);
        } else {
            ts = varint_write_wide(ts, surprise(span->ts, prediction.ts));
            dur = varint_write_wide(dur, surprise(span->dur, 0));
        }
        id = varint_write(id, surprise(span->id, index > 0 ? (uint64_t)span[-1].id : 0));
        parent = varint_write(parent, surprise(span->span_id, prediction.parent_id));
        name = varint_write_wide(name, surprise(span->name_id, 0));
        depth = varint_write(depth, surprise(span->depth, 0));
        rare |= span->thread_id | span->flags | span->other_thread_id | span->other_span_id;
    }
    uint8_t *child = columns->starts[FIELD_VALUE];
    for (size_t index = 0; index < count; index++)
        child = varint_write(child, zigzag(unexplained[index]));
    columns->ends[FIELD_TS] = has_time_coding ? time_writer_end(&ts_times) : ts;
    columns->ends[FIELD_DUR] = has_time_coding ? time_writer_end(&dur_times) : dur;
    columns->ends[FIELD_ID] = id;
    columns->ends[FIELD_SPAN_ID] = parent;
    columns->ends[FIELD_NAME_ID] = name;
    columns->ends[FIELD_VALUE] = child;
    columns->ends[FIELD_DEPTH] = depth;
    columns->has_rare_fields = rare != 0;
}

static void append_times(struct chunk_codec *codec, const struct span_columns *columns,
                         enum event_field field, size_t count, struct cuts *cuts)
{
    chunk_append_section(codec, field, CODING_TIME,
                         text_between(columns->starts[field], columns->ends[field]));
    size_t noise = (size_t)(columns->ends[field] - columns->starts[field]) - count;
    if (noise >= LEAST_NOISE_APART) {
        cuts->places[cuts->count++] = codec->plain.size - noise;
        cuts->places[cuts->count++] = codec->plain.size;
    }
}

static void encode_spans(struct chunk_codec *codec, const struct event_list *list,
                         struct cuts *cuts)
{
    struct span_columns columns = {0};
    for (size_t field = 0; field < FIELD_COUNT; field++)
        columns.starts[field] = (uint8_t *)codec->section.data + field * column_room(list->count);
    if (codec->has_rounded_times)
        write_span_columns(&columns, list->events, list->count, codec->unexplained, false);
    else
        write_span_columns(&columns, list->events, list->count, codec->unexplained, true);
    for (enum event_field field = 0; field < FIELD_COUNT; field++) {
        if (is_span_time(EVENT_SPAN, field) && !codec->has_rounded_times)
            append_times(codec, &columns, field, list->count, cuts);
        else if (columns.ends[field])
            append_column(codec, EVENT_SPAN, field, columns.starts[field], columns.ends[field]);
        else if (columns.has_rare_fields)
            encode_field(codec, EVENT_SPAN, list, field, columns.starts[field]);
    }
}

/* ---- Arguments ---- */

static inline uint64_t encode_arg_value(uint64_t *last_of_key, struct arg arg)
{
    uint64_t value = (uint64_t)arg.value;
    if (arg.type != ARG_INT)
        return arg.type == ARG_DOUBLE ? __builtin_bswap64(value) : value;
    uint64_t difference = value - last_of_key[arg.key];
    last_of_key[arg.key] = value;
    return zigzag(difference);
}

/* The three columns are written side by side, each in a part of the scratch space. */
static void encode_args(struct chunk_codec *codec, const struct event_list *list)
{
    uint8_t *const first_count = (uint8_t *)codec->section.data;
    uint8_t *const first_key = first_count + list->count * VARINT_MAX_SIZE;
    uint8_t *const first_value = first_key + list->arg_count * VARINT_MAX_SIZE;
    uint8_t *counts = first_count;
    uint8_t *keys = first_key;
    uint8_t *values = first_value;
    uint64_t *last_of_key = codec->last_of_key;
    const struct arg *args = list->args;
    for (const struct event *event = list->events, *end = event + list->count; event < end;
         event++) {
        const struct arg *next = args + event->first_arg;
        const struct arg *last = next + event->arg_count;
        counts = varint_write(counts, event->arg_count);
        for (; next < last; next++) {
            struct arg arg = *next;
            keys = varint_write(keys, (uint64_t)arg.key << ARG_TYPE_BITS | arg.type);
            values = varint_write(values, encode_arg_value(last_of_key, arg));
        }
    }
    chunk_append_section(codec, TAG_ARG_COUNTS, CODING_PLAIN, text_between(first_count, counts));
    chunk_append_section(codec, TAG_ARG_KEYS, CODING_PLAIN, text_between(first_key, keys));
    chunk_append_section(codec, TAG_ARG_VALUES, CODING_PLAIN, text_between(first_value, values));
}

/* ---- The whole ---- */

static int encode(struct chunk_codec *codec, enum event_kind kind, const struct event_list *list,
                  struct buffer *chunk)
{
    const struct string_table *strings = &list->strings;
    buffer_clear(&codec->section);
    if (!clear_last_of_key(codec, strings->count) ||
        !ARRAY_RESERVE(codec->unexplained, codec->unexplained_capacity, list->count) ||
        !buffer_reserve(&codec->section,
                        FIELD_COUNT * column_room(list->count) +
                            (2 * list->arg_count + strings->count) * VARINT_MAX_SIZE +
                            strings->bytes.size))
        return -ENOMEM;
    buffer_clear(&codec->plain);
    varint_append(&codec->plain, list->count);
    struct cuts cuts = {0};
    if (kind == EVENT_SPAN)
        encode_spans(codec, list, &cuts);
    else
        encode_fields(codec, kind, list);
    if (list->arg_count > 0) {
        chunk_append_strings(codec, strings);
        encode_args(codec, list);
    }
    if (list->count > CHUNK_MAX_EVENTS || codec->plain.size > MAX_PLAIN_SIZE)
        return -E2BIG;
    return chunk_compress(codec, &cuts, chunk);
}

int chunk_encode(struct chunk_codec *codec, enum event_kind kind, const struct event_list *list,
                 struct buffer *chunk)
{
    CLEANUP(event_list_free) struct event_list redacted = {0};
    int result = event_list_redact_args(list, &redacted);
    if (result <= 0)
        return result < 0 ? result : encode(codec, kind, list, chunk);
    struct event_list whole = redacted;
    whole.events = list->events;
    whole.count = list->count;
    return encode(codec, kind, &whole, chunk);
}
