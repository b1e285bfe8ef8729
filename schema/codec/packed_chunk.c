#include "schema/codec/packed_chunk.h"

#include "proto/wire/time_coding.h"
#include "schema/codec/chunk_format.h"
#include "schema/codec/redacted_args.h"

#define MOST_STRING_BYTES MIB

bool packed_message_is_plain(const struct packed_message *message)
{
    if (message->string_bytes > MOST_STRING_BYTES)
        return false;
    for (size_t index = 0; index < message->spans->n_strings; index++) {
        if (arg_string_may_tell_secret(message->strings[index]))
            return false;
    }
    return true;
}

bool packed_chunk_has_room(const struct packed_chunk *chunk, const struct packed_message *message)
{
    const Profd__PackedSpans *spans = message->spans;
    return chunk->span_count + spans->forms.len <= PACKED_MOST_SPANS &&
           chunk->forms.count + message->forms->count <= PACKED_MOST_FORMS &&
           chunk->strings.count + spans->n_strings <= PACKED_MOST_STRINGS &&
           chunk->strings.bytes.size + message->string_bytes <= MOST_STRING_BYTES &&
           chunk->sections[PACKED_TEXTS].size + chunk->sections[PACKED_NUMBERS].size <=
               PACKED_MOST_ARGS;
}

int packed_chunk_add_strings(struct packed_chunk *chunk, const struct packed_message *message)
{
    uint64_t is_taken[PACKED_MOST_STRINGS / 64] = {0};
    for (size_t index = 0; index < message->spans->n_strings; index++) {
        int number = string_table_intern(&chunk->strings, message->strings[index]);
        if (number < 0)
            return number;
        if (is_taken[number / 64] >> number % 64 & 1)
            return -EEXIST;
        is_taken[number / 64] |= (uint64_t)1 << number % 64;
        message->string_numbers[index] = (uint16_t)number;
    }
    return 0;
}

static void renumber_forms(struct packed_chunk *chunk, const struct span_forms *forms,
                           const uint16_t *strings, uint8_t *numbers)
{
    const unsigned type_mask = (1U << PACKED_TYPE_BITS) - 1;
    for (size_t index = 0; index < forms->count; index++) {
        unsigned base_plus_one = forms->items[index].base_plus_one;
        unsigned value = forms->items[index].value;
        if (base_plus_one > 0) {
            base_plus_one = numbers[base_plus_one - 1] + 1U;
            value = (unsigned)strings[value >> PACKED_TYPE_BITS] << PACKED_TYPE_BITS |
                    (value & type_mask);
        }
        numbers[index] = (uint8_t)span_forms_intern(&chunk->forms, base_plus_one, value);
    }
}

static uint8_t *end_of(const struct buffer *section)
{
    return (uint8_t *)section->data + section->size;
}

static void add_forms_and_names(struct packed_chunk *chunk, const Profd__PackedSpans *spans,
                                const uint8_t *form_numbers, const int64_t *name_ids)
{
    const size_t count = spans->forms.len;
    const uint8_t *forms = spans->forms.data;
    const uint8_t *names = spans->names.data;
    uint8_t *restrict stored_forms = end_of(&chunk->sections[PACKED_FORMS]);
    uint8_t *restrict stored_names = end_of(&chunk->sections[PACKED_NAMES]);
    for (size_t span = 0; span < count; span++) {
        stored_forms[span] = form_numbers[forms[span]];
        stored_names =
            varint_write_wide(stored_names, (uint64_t)name_ids[packed_name(names, span)]);
    }
    chunk->sections[PACKED_FORMS].size += count;
    chunk->sections[PACKED_NAMES].size +=
        (size_t)(stored_names - end_of(&chunk->sections[PACKED_NAMES]));
    chunk->span_count += count;
}

static void add_texts(struct buffer *section, ProtobufCBinaryData texts, const uint16_t *numbers)
{
    uint8_t *restrict output = end_of(section);
    for (struct byte_reader input = byte_reader_of(text_of_bytes(texts)); input.at < input.end;)
        output = varint_write(output, numbers[varint_read(&input)]);
    section->size += (size_t)(output - end_of(section));
}

bool packed_chunk_add_spans(struct packed_chunk *chunk, const struct packed_message *message,
                            const int64_t *name_ids)
{
    const Profd__PackedSpans *spans = message->spans;
    struct buffer *sections = chunk->sections;
    if (!buffer_reserve(&sections[PACKED_FORMS], spans->forms.len) ||
        !buffer_reserve(&sections[PACKED_NAMES], spans->forms.len * VARINT_MAX_SIZE) ||
        !buffer_reserve(&sections[PACKED_TEXTS], 2 * spans->texts.len))
        return false;
    uint8_t form_numbers[PACKED_MOST_FORMS];
    renumber_forms(chunk, message->forms, message->string_numbers, form_numbers);
    add_forms_and_names(chunk, spans, form_numbers, name_ids);
    add_texts(&sections[PACKED_TEXTS], spans->texts, message->string_numbers);
    buffer_append(&sections[PACKED_NUMBERS], spans->numbers.data, spans->numbers.len);
    buffer_append(&sections[PACKED_TIME_CLASSES], spans->time_classes.data,
                  spans->time_classes.len);
    buffer_append(&sections[PACKED_TIME_BITS], spans->time_bits.data,
                  spans->time_bits.len - TIME_SLACK);
    chunk->begins_message = true;
    return true;
}

void packed_chunk_add_run(struct packed_chunk *chunk, struct packed_run run, size_t count)
{
    struct buffer *runs = &chunk->sections[PACKED_RUNS];
    const struct packed_run *last = &chunk->last_run;
    varint_append(runs, 2 * count + chunk->begins_message);
    varint_append(runs, zigzag((uint64_t)run.ts - (uint64_t)last->ts));
    varint_append(runs, zigzag((uint64_t)(run.first_id - last->first_id)));
    varint_append(runs, zigzag((uint64_t)(run.parent_id - last->parent_id)));
    varint_append(runs, zigzag((uint64_t)(run.depth - last->depth)));
    chunk->last_run = run;
    chunk->begins_message = false;
}

size_t packed_chunk_size(const struct packed_chunk *chunk)
{
    size_t size = chunk->strings.bytes.size;
    for (size_t section = 0; section < PACKED_SECTION_COUNT; section++)
        size += chunk->sections[section].size;
    return size;
}

int packed_chunk_encode(struct chunk_codec *codec, struct packed_chunk *chunk,
                        struct buffer *output)
{
    uint8_t table[SPAN_FORMS_MAX_SIZE];
    buffer_append(&chunk->sections[PACKED_FORM_TABLE], table,
                  (size_t)(span_forms_write(&chunk->forms, table) - table));
    buffer_append(&chunk->sections[PACKED_TIME_BITS], (char[TIME_SLACK]){0}, TIME_SLACK);
    buffer_clear(&codec->plain);
    varint_append(&codec->plain, chunk->span_count);
    chunk_append_strings(codec, &chunk->strings);
    buffer_clear(output);
    enum frame_contents contents = FRAME_OF_REPEATS;
    for (unsigned index = 0; index < PACKED_SECTION_COUNT; index++) {
        const struct buffer *section = &chunk->sections[index];
        if (index >= PACKED_TIME_CLASSES && section->size >= LEAST_NOISE_APART) {
            if (chunk_compress_frame(codec, contents, output) < 0)
                return -ENOMEM;
            contents = FRAME_OF_NOISE;
        }
        codec->plain.failed |= section->failed;
        chunk_append_section(codec, TAG_PACKED + index, CODING_PLAIN, buffer_text(section));
    }
    return chunk_compress_frame(codec, contents, output);
}

void packed_chunk_clear(struct packed_chunk *chunk)
{
    chunk->span_count = 0;
    chunk->last_run = (struct packed_run){0};
    chunk->forms = (struct span_forms){0};
    string_table_clear(&chunk->strings);
    for (size_t section = 0; section < PACKED_SECTION_COUNT; section++)
        buffer_clear(&chunk->sections[section]);
}

void packed_chunk_free(struct packed_chunk *chunk)
{
    string_table_free(&chunk->strings);
    for (size_t section = 0; section < PACKED_SECTION_COUNT; section++)
        buffer_free(&chunk->sections[section]);
}
