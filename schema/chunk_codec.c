#include "schema/chunk_codec.h"

#include "common/varint.h"
#include "schema/span_prediction.h"

#include <errno.h>
#include <zstd.h>

#define MAX_PLAIN_SIZE (64 * MIB)

enum {
    TAG_STRINGS = 32,
    TAG_ARG_COUNTS,
    TAG_ARG_KEYS,
    TAG_ARG_VALUES,
    ARG_TYPE_BITS = 2,
    COMPRESSION_LEVEL = 1,
};

enum coding {
    CODING_PLAIN,
    CODING_DIFFERENCE,
    CODING_DOUBLE,
};

static enum coding choose_coding(enum event_kind kind, enum event_field field)
{
    if (kind == EVENT_SPAN)
        return field == FIELD_ID ? CODING_DIFFERENCE : CODING_PLAIN;
    if (kind == EVENT_GPU_WORK && (field == FIELD_SPAN_ID || field == FIELD_OTHER_THREAD_ID))
        return CODING_PLAIN;
    if (field == FIELD_VALUE)
        return kind == EVENT_COUNTER ? CODING_DOUBLE : CODING_PLAIN;
    bool is_plain = field == FIELD_DUR || field == FIELD_NAME_ID || field == FIELD_FLAGS;
    return is_plain ? CODING_PLAIN : CODING_DIFFERENCE;
}

static bool clear_last_of_key(struct chunk_codec *codec, size_t string_count)
{
    if (!ARRAY_RESERVE(codec->last_of_key, codec->key_capacity, string_count))
        return false;
    memset(codec->last_of_key, 0, string_count * sizeof *codec->last_of_key);
    return true;
}

/* ---- Encoding ---- */

static void append_section(struct chunk_codec *codec, unsigned tag, enum coding coding,
                           const void *start, const void *end)
{
    size_t size = (size_t)((const char *)end - (const char *)start);
    varint_append(&codec->plain, tag);
    varint_append(&codec->plain, coding);
    varint_append(&codec->plain, size);
    buffer_append(&codec->plain, start, size);
}

/* One field of each of some structures. */
struct column {
    const int64_t *first;
    size_t stride; /* in bytes */
};

static inline uint8_t *write_column(uint8_t *output, struct column column, size_t count,
                                    enum coding coding)
{
    uint64_t previous = 0;
    const char *place = (const char *)column.first;
#pragma GCC unroll 2
    for (size_t index = 0; index < count; index++, place += column.stride) {
        uint64_t value = *(const uint64_t *)(const void *)place;
        output =
            varint_write_wide(output, coding == CODING_DOUBLE ? __builtin_bswap64(value ^ previous)
                                                              : zigzag(value - previous));
        previous = coding == CODING_PLAIN ? 0 : value;
    }
    return output;
}

static struct column column_of(const struct chunk_codec *codec, enum event_kind kind,
                               const struct event *events, enum event_field field)
{
    const struct span_residual *residuals = codec->residuals;
    if (kind == EVENT_SPAN && field == FIELD_TS)
        return (struct column){&residuals->ts, sizeof *residuals};
    if (kind == EVENT_SPAN && field == FIELD_SPAN_ID)
        return (struct column){&residuals->span_id, sizeof *residuals};
    if (kind == EVENT_SPAN && field == FIELD_VALUE)
        return (struct column){&residuals->child_dur, sizeof *residuals};
    return (struct column){&events->fields[field], sizeof *events};
}

static void find_bits_in_use(const struct chunk_codec *codec, enum event_kind kind,
                             const struct event_list *list, int64_t bits[FIELD_COUNT])
{
    int64_t found[FIELD_COUNT] = {0};
    for (size_t index = 0; index < list->count; index++) {
#pragma GCC unroll 16
        for (size_t field = 0; field < FIELD_COUNT; field++)
            found[field] |= list->events[index].fields[field];
    }
    memcpy(bits, found, sizeof found);
    if (kind != EVENT_SPAN)
        return;
    struct span_residual all = {0};
    for (size_t index = 0; index < list->count; index++) {
        all.ts |= codec->residuals[index].ts;
        all.span_id |= codec->residuals[index].span_id;
        all.child_dur |= codec->residuals[index].child_dur;
    }
    bits[FIELD_TS] = all.ts;
    bits[FIELD_SPAN_ID] = all.span_id;
    bits[FIELD_VALUE] = all.child_dur;
}

static void encode_fields(struct chunk_codec *codec, enum event_kind kind,
                          const struct event_list *list)
{
    int64_t bits_in_use[FIELD_COUNT];
    find_bits_in_use(codec, kind, list, bits_in_use);
    uint8_t *start = (uint8_t *)codec->section.data;
    for (enum event_field field = 0; field < FIELD_COUNT; field++) {
        if (bits_in_use[field] == 0)
            continue;
        enum coding coding = choose_coding(kind, field);
        struct column column = column_of(codec, kind, list->events, field);
        /* Spelt out so that each coding gets a loop of its own. */
        uint8_t *end = NULL;
        if (coding == CODING_PLAIN)
            end = write_column(start, column, list->count, CODING_PLAIN);
        else if (coding == CODING_DIFFERENCE)
            end = write_column(start, column, list->count, CODING_DIFFERENCE);
        else
            end = write_column(start, column, list->count, CODING_DOUBLE);
        append_section(codec, field, coding, start, end);
    }
}

static inline uint64_t encode_arg_value(uint64_t *last_of_key, struct arg arg)
{
    uint64_t value = (uint64_t)arg.value;
    if (arg.type != ARG_INT)
        return arg.type == ARG_DOUBLE ? __builtin_bswap64(value) : value;
    uint64_t difference = value - last_of_key[arg.key];
    last_of_key[arg.key] = value;
    return zigzag(difference);
}

static void encode_strings(struct chunk_codec *codec, const struct string_table *strings)
{
    uint8_t *output = (uint8_t *)codec->section.data;
    for (size_t index = 0; index < strings->count; index++) {
        struct text text = string_table_get(strings, index);
        output = mempcpy(varint_write(output, text.size), text.data, text.size);
    }
    append_section(codec, TAG_STRINGS, CODING_PLAIN, codec->section.data, output);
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
    append_section(codec, TAG_ARG_COUNTS, CODING_PLAIN, first_count, counts);
    append_section(codec, TAG_ARG_KEYS, CODING_PLAIN, first_key, keys);
    append_section(codec, TAG_ARG_VALUES, CODING_PLAIN, first_value, values);
}

static int compress(struct chunk_codec *codec, struct buffer *chunk)
{
    if (!codec->compressor) {
        codec->compressor = ZSTD_createCCtx();
        if (!codec->compressor)
            return -ENOMEM;
        ZSTD_CCtx_setParameter(codec->compressor, ZSTD_c_checksumFlag, 1);
    }
    ZSTD_CCtx_setParameter(codec->compressor, ZSTD_c_compressionLevel,
                           codec->level ? codec->level : COMPRESSION_LEVEL);
    buffer_clear(chunk);
    if (codec->plain.failed || !buffer_reserve(chunk, ZSTD_compressBound(codec->plain.size)))
        return -ENOMEM;
    size_t size = ZSTD_compress2(codec->compressor, chunk->data, chunk->capacity, codec->plain.data,
                                 codec->plain.size);
    if (ZSTD_isError(size))
        return -ENOMEM;
    chunk->size = size;
    return 0;
}

int chunk_encode(struct chunk_codec *codec, enum event_kind kind, const struct event_list *list,
                 struct buffer *chunk)
{
    const struct string_table *strings = &list->strings;
    buffer_clear(&codec->section);
    if (!clear_last_of_key(codec, strings->count) ||
        !ARRAY_RESERVE(codec->residuals, codec->residual_capacity, list->count) ||
        !buffer_reserve(&codec->section,
                        (list->count + 2 * list->arg_count + strings->count) * VARINT_MAX_SIZE +
                            strings->bytes.size))
        return -ENOMEM;
    if (kind == EVENT_SPAN)
        span_prediction_subtract(list->events, codec->residuals, list->count);
    buffer_clear(&codec->plain);
    varint_append(&codec->plain, list->count);
    encode_fields(codec, kind, list);
    if (list->arg_count > 0) {
        encode_strings(codec, strings);
        encode_args(codec, list);
    }
    if (list->count > CHUNK_MAX_EVENTS || codec->plain.size > MAX_PLAIN_SIZE)
        return -E2BIG;
    return compress(codec, chunk);
}

/* ---- Decoding ---- */

static int decompress(struct chunk_codec *codec, struct text chunk)
{
    unsigned long long size = ZSTD_getFrameContentSize(chunk.data, chunk.size);
    if (size > MAX_PLAIN_SIZE)
        return -EBADMSG;
    if (!codec->decompressor)
        codec->decompressor = ZSTD_createDCtx();
    buffer_clear(&codec->plain);
    if (!codec->decompressor || !buffer_reserve(&codec->plain, size))
        return -ENOMEM;
    if (ZSTD_decompressDCtx(codec->decompressor, codec->plain.data, size, chunk.data, chunk.size) !=
        size)
        return -EBADMSG;
    codec->plain.size = size;
    return 0;
}

static inline void read_column(struct byte_reader *section, struct event_list *list, size_t field,
                               uint64_t coding)
{
    struct byte_reader input = *section;
    uint64_t previous = 0;
    for (struct event *event = list->events, *end = event + list->count; event < end; event++) {
        uint64_t stored = varint_read(&input);
        uint64_t value = coding == CODING_DOUBLE ? __builtin_bswap64(stored) ^ previous
                                                 : unzigzag(stored) + previous;
        event->fields[field] = (int64_t)value;
        previous = coding == CODING_PLAIN ? 0 : value;
    }
    *section = input;
}

static int decode_strings(struct byte_reader *section, struct event_list *list)
{
    while (section->at < section->end && !section->failed) {
        size_t expected = list->strings.count;
        int index = string_table_intern(&list->strings, sized_bytes_read(section));
        if (index != (int)expected)
            return index < 0 ? index : -EBADMSG;
    }
    return 0;
}

static int decode_arg_counts(struct byte_reader *section, struct event_list *list, size_t most)
{
    for (size_t index = 0; index < list->count; index++) {
        uint64_t count = varint_read(section);
        if (count > most - list->arg_count)
            return -EBADMSG;
        list->events[index].first_arg = (uint32_t)list->arg_count;
        list->events[index].arg_count = (uint32_t)count;
        list->arg_count += count;
    }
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

static int decode_section(struct chunk_codec *codec, uint64_t tag, uint64_t coding,
                          struct byte_reader *section, struct event_list *list)
{
    switch (tag) {
    case TAG_STRINGS:
        return decode_strings(section, list);
    case TAG_ARG_COUNTS:
        return decode_arg_counts(section, list, codec->plain.size / 2);
    case TAG_ARG_KEYS:
        return decode_arg_keys(section, list);
    case TAG_ARG_VALUES:
        return decode_arg_values(codec, section, list);
    default:
        break;
    }
    if (tag >= FIELD_COUNT)
        section->at = section->end;
    else if (coding == CODING_PLAIN)
        read_column(section, list, tag, CODING_PLAIN);
    else if (coding <= CODING_DOUBLE)
        read_column(section, list, tag, coding);
    else
        return -EBADMSG;
    return 0;
}

static int decode_sections(struct chunk_codec *codec, struct byte_reader *input,
                           struct event_list *list)
{
    uint64_t least_tag = 0;
    unsigned next_arg_tag = TAG_ARG_COUNTS;
    while (input->at < input->end) {
        uint64_t tag = varint_read(input);
        uint64_t coding = varint_read(input);
        struct byte_reader section = byte_reader_of(sized_bytes_read(input));
        bool is_about_args = tag >= TAG_ARG_COUNTS && tag <= TAG_ARG_VALUES;
        if (input->failed || tag < least_tag || tag > UINT8_MAX ||
            (is_about_args && tag != next_arg_tag++))
            return -EBADMSG;
        least_tag = tag + 1;
        int result = decode_section(codec, tag, coding, &section, list);
        if (result < 0 || section.failed || section.at != section.end)
            return result < 0 ? result : -EBADMSG;
    }
    return list->arg_count == 0 || next_arg_tag > TAG_ARG_VALUES ? 0 : -EBADMSG;
}

static bool times_are_sound(const struct event_list *list, enum event_kind kind)
{
    bool is_sound = true;
    for (const struct event *event = list->events; event < list->events + list->count; event++)
        is_sound &= (event->ts >= -CHUNK_MAX_TIME) & (event->ts <= CHUNK_MAX_TIME) &
                    ((uint64_t)event->dur <= CHUNK_MAX_TIME) &
                    (!kind_is_slice(kind) || (uint64_t)event->value <= CHUNK_MAX_TIME) &
                    (kind != EVENT_GPU_WORK || (event->gpu.launch_latency >= -CHUNK_MAX_TIME / 2 &&
                                                event->gpu.launch_latency <= CHUNK_MAX_TIME / 2));
    return is_sound;
}

int chunk_decode(struct chunk_codec *codec, enum event_kind kind, struct text chunk,
                 struct event_list *list)
{
    event_list_clear(list);
    int result = decompress(codec, chunk);
    if (result < 0)
        return result;
    struct byte_reader input = byte_reader_of(buffer_text(&codec->plain));
    uint64_t count = varint_read(&input);
    if (input.failed || count > CHUNK_MAX_EVENTS)
        return -EBADMSG;
    if (!ARRAY_RESERVE(list->events, list->capacity, count))
        return -ENOMEM;
    memset(list->events, 0, count * sizeof *list->events);
    list->count = count;
    result = decode_sections(codec, &input, list);
    if (result == 0 && kind == EVENT_SPAN)
        span_prediction_add(list->events, list->count);
    if (result == 0 && !times_are_sound(list, kind))
        result = -EBADMSG;
    if (result < 0)
        event_list_clear(list);
    return result;
}

void chunk_codec_free(struct chunk_codec *codec)
{
    ZSTD_freeCCtx(codec->compressor);
    ZSTD_freeDCtx(codec->decompressor);
    buffer_free(&codec->plain);
    buffer_free(&codec->section);
    free(codec->residuals);
    free(codec->last_of_key);
    *codec = (struct chunk_codec){0};
}

/* ---- What a chunk's row says about it ---- */

/* Unsigned, as chunk_has_name reads them: a chunk that was decoded may hold any id. */
static int compare_ids(const void *first, const void *second)
{
    return COMPARE(*(const uint64_t *)first, *(const uint64_t *)second);
}

void chunk_encode_name_ids(uint64_t *ids, size_t count, struct buffer *name_ids)
{
    qsort(ids, count, sizeof *ids, compare_ids);
    buffer_clear(name_ids);
    uint64_t previous = 0;
    for (size_t index = 0; index < count; previous = ids[index++]) {
        if (ids[index] != previous)
            varint_append(name_ids, ids[index] - previous);
    }
}

int chunk_encode_names(const struct event_list *list, struct buffer *name_ids)
{
    AUTO_FREE uint64_t *ids = malloc((list->count + 1) * sizeof *ids);
    if (!ids)
        return -ENOMEM;
    uint64_t recently_seen[256] = {0};
    size_t count = 0;
    for (size_t index = 0; index < list->count; index++) {
        uint64_t id = (uint64_t)list->events[index].name_id;
        uint64_t *seen = &recently_seen[id % COUNT_OF(recently_seen)];
        if (*seen != id)
            ids[count++] = *seen = id;
    }
    chunk_encode_name_ids(ids, count, name_ids);
    return name_ids->failed ? -ENOMEM : 0;
}

bool chunk_has_name(struct text name_ids, int64_t name_id)
{
    struct byte_reader input = byte_reader_of(name_ids);
    uint64_t id = 0;
    while (input.at < input.end && id < (uint64_t)name_id)
        id += varint_read(&input);
    return id == (uint64_t)name_id;
}

int chunk_reach(int64_t extent)
{
    return extent > 0 ? (65 - __builtin_clzll((uint64_t)extent)) / 2 : 0;
}
