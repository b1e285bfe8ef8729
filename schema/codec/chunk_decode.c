#include "proto/wire/time_coding.h"
#include "schema/codec/chunk_format.h"
#include "schema/codec/redacted_args.h"
#include "schema/codec/span_prediction.h"

#include <errno.h>

/* ---- Fields ---- */

/* Each is known to hold exactly one value for each event, or with CODING_TIME one class. */
struct columns {
    const uint8_t *starts[FIELD_COUNT]; /* NULL for one that is absent */
    size_t sizes[FIELD_COUNT];
    enum coding codings[FIELD_COUNT];
    bool has_bad_value;
    bool has_only_usual_times; /* so that they need no closer look */
};

static inline void read_column(struct columns *columns, struct event_list *list, size_t field,
                               enum coding coding)
{
    const uint8_t *at = columns->starts[field];
    uint64_t previous = 0;
    for (struct event *event = list->events, *end = event + list->count; event < end; event++) {
        uint64_t stored = varint_take(&at, &columns->has_bad_value);
        uint64_t value = coding == CODING_DOUBLE ? __builtin_bswap64(stored) ^ previous
                                                 : unzigzag(stored) + previous;
        event->fields[field] = (int64_t)value;
        previous = coding == CODING_PLAIN ? 0 : value;
    }
}

static void read_columns(struct columns *columns, struct event_list *list)
{
    for (size_t field = 0; field < FIELD_COUNT; field++) {
        if (columns->starts[field] && columns->codings[field] == CODING_PLAIN)
            read_column(columns, list, field, CODING_PLAIN);
        else if (columns->starts[field])
            read_column(columns, list, field, columns->codings[field]);
    }
}

/* Takes the column out, so that it is not read again. */
static const uint8_t *take_column(struct columns *columns, enum event_field field)
{
    static uint8_t zeros[CHUNK_MAX_EVENTS];
    const uint8_t *start = columns->starts[field];
    columns->starts[field] = NULL;
    return start ? start : zeros;
}

/* A chunk's spans do not fit the nearest cache, so their usual columns are read in one pass. */
static ALWAYS_INLINE void read_span_columns(struct columns *columns, struct event *restrict spans,
                                            size_t count, bool has_time_coding)
{
    const uint8_t *ts = take_column(columns, FIELD_TS);
    const uint8_t *dur = take_column(columns, FIELD_DUR);
    struct time_reader ts_times = time_reader_of(ts, columns->sizes[FIELD_TS], count);
    struct time_reader dur_times = time_reader_of(dur, columns->sizes[FIELD_DUR], count);
    const uint8_t *id = take_column(columns, FIELD_ID);
    const uint8_t *parent = take_column(columns, FIELD_SPAN_ID);
    const uint8_t *name = take_column(columns, FIELD_NAME_ID);
    const uint8_t *child = take_column(columns, FIELD_VALUE);
    const uint8_t *depth = take_column(columns, FIELD_DEPTH);
    bool is_overlong = false;
    struct nesting nesting;
    nesting.height = 0;
    uint64_t last_id = 0;
    uint64_t time_bits = 0;
    for (size_t index = 0; index < count; index++) {
        struct event *span = &spans[index];
        span->depth = (int64_t)unzigzag(varint_take(&depth, &is_overlong));
        struct prediction prediction = span_predict(&nesting, spans, index, span->depth);
        if (has_time_coding) {
            span->ts = (int64_t)(prediction.ts + time_read(&ts_times));
            span->dur = (int64_t)time_read(&dur_times);
        } else {
            span->ts = (int64_t)(prediction.ts + unzigzag(varint_take(&ts, &is_overlong)));
            span->dur = (int64_t)unzigzag(varint_take(&dur, &is_overlong));
        }
        span->id = (int64_t)(last_id += unzigzag(varint_take(&id, &is_overlong)));
        span->span_id =
            (int64_t)(prediction.parent_id + unzigzag(varint_take(&parent, &is_overlong)));
        span->name_id = (int64_t)unzigzag(varint_take(&name, &is_overlong));
        span->child_dur = (int64_t)unzigzag(varint_take(&child, &is_overlong));
        span->thread_id = span->flags = span->other_thread_id = span->other_span_id = 0;
        span->first_arg = span->arg_count = 0;
        time_bits |= (uint64_t)(span->ts | span->dur | span->child_dur);
        if (is_predicted_child(spans, prediction, span->span_id)) {
            uint64_t sum = (uint64_t)spans[prediction.above].child_dur + (uint64_t)span->dur;
            spans[prediction.above].child_dur = (int64_t)sum;
            time_bits |= sum;
        }
    }
    columns->has_only_usual_times = time_bits <= CHUNK_MAX_TIME;
    columns->has_bad_value =
        is_overlong ||
        (has_time_coding && !(time_reader_is_done(&ts_times) && time_reader_is_done(&dur_times)));
}

static bool is_column(enum event_kind kind, enum event_field field, uint64_t coding,
                      struct text section, size_t count)
{
    if (coding == CODING_TIME)
        return is_span_time(kind, field) && section.size >= count;
    return coding <= CODING_DOUBLE &&
           (kind != EVENT_SPAN || coding == choose_coding(kind, field)) &&
           varint_count(section) == count &&
           (section.size == 0 || (uint8_t)section.data[section.size - 1] < 0x80);
}

/* Moves the input on to the first section that is no field's. */
static bool find_columns(struct byte_reader *input, enum event_kind kind, size_t count,
                         struct columns *columns)
{
    for (uint64_t least_tag = 0; input->at < input->end && input->at[0] < FIELD_COUNT;) {
        uint64_t tag = varint_read(input);
        uint64_t coding = varint_read(input);
        struct text section = sized_bytes_read(input);
        if (input->failed || tag < least_tag ||
            !is_column(kind, (enum event_field)tag, coding, section, count))
            return false;
        columns->starts[tag] = (const uint8_t *)section.data;
        columns->sizes[tag] = section.size;
        columns->codings[tag] = (enum coding)coding;
        least_tag = tag + 1;
    }
    return (columns->codings[FIELD_TS] == CODING_TIME) ==
           (columns->codings[FIELD_DUR] == CODING_TIME);
}

static bool times_are_sound(const struct event_list *list, const struct kind_traits *traits)
{
    uint64_t bits = 0;
    uint64_t values = 0;
    const struct event *end = list->events + list->count;
    for (const struct event *event = list->events; event < end; event++) {
        bits |= ((uint64_t)event->ts + CHUNK_MAX_TIME) >> 1 | (uint64_t)event->dur;
        values |= (uint64_t)event->value;
    }
    for (const struct event *event = list->events; traits->has_launch && event < end; event++)
        bits |= (uint64_t)event->gpu.launch_latency + CHUNK_MAX_TIME / 2;
    return (bits | (traits->is_slice ? values : 0)) <= CHUNK_MAX_TIME;
}

static int decode_fields(struct byte_reader *input, enum event_kind kind, struct event_list *list)
{
    struct columns columns = {0};
    if (!find_columns(input, kind, list->count, &columns))
        return -EBADMSG;
    if (columns.codings[FIELD_TS] == CODING_TIME)
        read_span_columns(&columns, list->events, list->count, true);
    else if (kind == EVENT_SPAN)
        read_span_columns(&columns, list->events, list->count, false);
    else
        memset(list->events, 0, list->count * sizeof *list->events);
    read_columns(&columns, list);
    bool is_sound = columns.has_only_usual_times || times_are_sound(list, kind_traits(kind));
    return is_sound && !columns.has_bad_value ? 0 : -EBADMSG;
}

/* ---- Arguments ---- */

static int decode_arg_counts(struct byte_reader *section, struct event_list *list, size_t most)
{
    struct byte_reader input = *section;
    size_t total = 0;
    for (struct event *event = list->events, *end = event + list->count; event < end; event++) {
        uint64_t count = varint_read(&input);
        if (count == 0)
            continue;
        if (count > most - total)
            return -EBADMSG;
        event->first_arg = (uint32_t)total;
        event->arg_count = (uint32_t)count;
        total += count;
    }
    *section = input;
    list->arg_count = total;
    return ARRAY_RESERVE(list->args, list->arg_capacity, list->arg_count) ? 0 : -ENOMEM;
}

static int decode_arg_keys(struct byte_reader *section, struct event_list *list)
{
    for (size_t index = 0; index < list->arg_count; index++) {
        uint64_t stored = varint_read(section);
        if (stored >> ARG_TYPE_BITS >= list->strings.count)
            return -EBADMSG;
        list->args[index] = (struct arg){.key = (uint32_t)(stored >> ARG_TYPE_BITS),
                                         .type = stored & ((1 << ARG_TYPE_BITS) - 1)};
    }
    return 0;
}

static int decode_arg_values(struct chunk_codec *codec, struct byte_reader *section,
                             struct event_list *list)
{
    if (!clear_last_of_key(codec, list->strings.count))
        return -ENOMEM;
    for (size_t index = 0; index < list->arg_count; index++) {
        struct arg *arg = &list->args[index];
        uint64_t value = varint_read(section);
        if (arg->type == ARG_INT)
            value = codec->last_of_key[arg->key] += unzigzag(value);
        else if (arg->type == ARG_DOUBLE)
            value = __builtin_bswap64(value);
        else if (value >= list->strings.count)
            return -EBADMSG;
        arg->value = (int64_t)value;
    }
    return 0;
}

static int decode_section(struct chunk_codec *codec, uint64_t tag, struct byte_reader *section,
                          struct event_list *list)
{
    switch (tag) {
    case TAG_STRINGS:
        return chunk_read_strings(section, &list->strings);
    case TAG_ARG_COUNTS:
        return decode_arg_counts(section, list, codec->plain.size / 2);
    case TAG_ARG_KEYS:
        return decode_arg_keys(section, list);
    case TAG_ARG_VALUES:
        return decode_arg_values(codec, section, list);
    default:
        section->at = section->end;
        return 0;
    }
}

static int decode_sections(struct chunk_codec *codec, struct byte_reader *input,
                           struct event_list *list)
{
    uint64_t least_tag = FIELD_COUNT;
    unsigned next_arg_tag = TAG_ARG_COUNTS;
    while (input->at < input->end) {
        uint64_t tag = varint_read(input);
        varint_read(input);
        struct byte_reader section = byte_reader_of(sized_bytes_read(input));
        bool is_about_args = tag >= TAG_ARG_COUNTS && tag <= TAG_ARG_VALUES;
        if (input->failed || tag < least_tag || tag > UINT8_MAX ||
            (is_about_args && tag != next_arg_tag++))
            return -EBADMSG;
        least_tag = tag + 1;
        int result = decode_section(codec, tag, &section, list);
        if (result < 0 || section.failed || section.at != section.end)
            return result < 0 ? result : -EBADMSG;
    }
    return list->arg_count == 0 || next_arg_tag > TAG_ARG_VALUES ? 0 : -EBADMSG;
}

/* ---- The whole ---- */

/* Format 1 stored secrets as they came. */
static int redact_args(struct event_list *list)
{
    CLEANUP(event_list_free) struct event_list redacted = {0};
    int result = event_list_redact_args(list, &redacted);
    if (result <= 0)
        return result;
    memcpy(list->args, redacted.args, list->arg_count * sizeof *list->args);
    struct string_table stored = list->strings;
    list->strings = redacted.strings;
    redacted.strings = stored;
    return 0;
}

static bool is_packed_chunk(struct byte_reader input)
{
    chunk_read_section(&input, TAG_STRINGS);
    return !input.failed && varint_read(&input) == TAG_PACKED;
}

int chunk_decode(struct chunk_codec *codec, enum event_kind kind, struct text chunk,
                 struct event_list *list)
{
    event_list_clear(list);
    int result = chunk_decompress(codec, chunk);
    if (result < 0)
        return result;
    struct byte_reader input = byte_reader_of(buffer_text(&codec->plain));
    uint64_t count = varint_read(&input);
    if (input.failed || count > CHUNK_MAX_EVENTS)
        return -EBADMSG;
    if (!ARRAY_RESERVE(list->events, list->capacity, count))
        return -ENOMEM;
    list->count = count;
    bool is_packed = kind == EVENT_SPAN && is_packed_chunk(input);
    result =
        is_packed ? packed_chunk_decode(codec, &input, list) : decode_fields(&input, kind, list);
    if (result == 0 && !is_packed)
        result = decode_sections(codec, &input, list);
    if (result == 0)
        result = redact_args(list);
    if (result < 0)
        event_list_clear(list);
    return result;
}
