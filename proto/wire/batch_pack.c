/* protobuf-c measures each number twice before it writes it. Here a size gets room for the largest
 * that it could be, and is padded to that afterwards, which the encoding allows. */
#include "proto/wire/batch_pack.h"

#include "common/varint.h"

#include <endian.h>

enum {
    WIRE_SIZED = 2,
    LARGEST_SIZE_BYTES = 4,
};

static size_t open_field(struct buffer *frame, uint32_t number, size_t size_bytes)
{
    varint_append(frame, (uint64_t)number << 3 | WIRE_SIZED);
    buffer_append(frame, (char[LARGEST_SIZE_BYTES]){0}, size_bytes);
    return frame->size;
}

static void close_field(struct buffer *frame, size_t start, size_t size_bytes)
{
    size_t size = frame->size - start;
    for (size_t at = start - size_bytes; at < start && !frame->failed; at++, size >>= 7)
        frame->data[at] = (char)((size & 0x7f) | (at + 1 < start ? 0x80 : 0));
}

static uint8_t *write_values(uint8_t *output, ProtobufCType type, const void *values, size_t count)
{
    if (type == PROTOBUF_C_TYPE_UINT32) {
        for (const uint32_t *value = values, *end = value + count; value < end; value++)
            output = varint_write(output, *value);
    } else if (type == PROTOBUF_C_TYPE_SINT32) {
        for (const int32_t *value = values, *end = value + count; value < end; value++)
            output = varint_write(output, zigzag((uint64_t)(int64_t)*value));
    } else if (type == PROTOBUF_C_TYPE_UINT64) {
        for (const uint64_t *value = values, *end = value + count; value < end; value++)
            output = varint_write_wide(output, *value);
    } else {
        for (const uint64_t *value = values, *end = value + count; value < end; value++)
            output = varint_write(output, zigzag(*value));
    }
    return output;
}

static void append_column(struct buffer *frame, const ProtobufCFieldDescriptor *field,
                          const void *values, size_t count)
{
    size_t most = count * VARINT_MAX_SIZE;
    size_t size_bytes = most < 1 << 7 ? 1 : most < 1 << 14 ? 2 : LARGEST_SIZE_BYTES;
    size_t start = open_field(frame, field->id, size_bytes);
    if (!buffer_reserve(frame, most + 1))
        return;
    uint8_t *first = (uint8_t *)frame->data + start;
    frame->size += (size_t)(write_values(first, field->type, values, count) - first);
    close_field(frame, start, size_bytes);
}

static void append_rest(struct buffer *frame, const ProtobufCMessage *message)
{
    if (buffer_reserve(frame, protobuf_c_message_get_packed_size(message)))
        frame->size += protobuf_c_message_pack(message, (uint8_t *)frame->data + frame->size);
}

static void append_strings(struct buffer *frame, const ProtobufCFieldDescriptor *field,
                           const ProtobufCBinaryData *strings, size_t count)
{
    for (const ProtobufCBinaryData *string = strings; string < strings + count; string++) {
        if (!buffer_reserve(frame, 2 * VARINT_MAX_SIZE + string->len))
            return;
        uint8_t *output = (uint8_t *)frame->data + frame->size;
        output = varint_write(varint_write(output, field->id << 3 | WIRE_SIZED), string->len);
        copy_short((char *)output, text_of_bytes(*string));
        frame->size = (size_t)((char *)output - frame->data) + string->len;
    }
}

/* It leaves the message without its columns and strings. */
static void append_lists(struct buffer *frame, ProtobufCMessage *part)
{
    const ProtobufCMessageDescriptor *type = part->descriptor;
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        if (!field_is_column(field) && !field_is_strings(field))
            continue;
        size_t *count = (size_t *)(void *)((char *)part + field->quantifier_offset);
        const void *items = *(void **)(void *)((char *)part + field->offset);
        if (*count > 0 && field_is_column(field))
            append_column(frame, field, items, *count);
        else if (*count > 0)
            append_strings(frame, field, items, *count);
        *count = 0;
    }
}

static void append_part(struct buffer *frame, const char *field_name, ProtobufCMessage *part)
{
    uint32_t number =
        protobuf_c_message_descriptor_get_field_by_name(&profd__batch__descriptor, field_name)->id;
    size_t start = open_field(frame, number, LARGEST_SIZE_BYTES);
    append_lists(frame, part);
    append_rest(frame, part);
    close_field(frame, start, LARGEST_SIZE_BYTES);
}

void batch_pack(struct buffer *frame, const Profd__Batch *batch)
{
    size_t header = frame->size;
    buffer_append(frame, (char[FRAME_HEADER_SIZE]){0}, FRAME_HEADER_SIZE);
    size_t start = open_field(frame, PROFD__TO_DAEMON__MESSAGE_BATCH, LARGEST_SIZE_BYTES);
    Profd__Batch rest = *batch;
    rest.n_threads = 0;
    rest.gpu = NULL;
    /* batch_is_urgent wants the first fields first. */
    Profd__Batch lists = rest;
    rest.n_strings = rest.n_name_category = rest.n_name_text = 0;
    append_rest(frame, &rest.base);
    append_lists(frame, &lists.base);
    if (batch->gpu) {
        Profd__Gpu gpu = *batch->gpu;
        append_part(frame, "gpu", &gpu.base);
    }
    for (size_t index = 0; index < batch->n_threads; index++) {
        Profd__Thread thread = *batch->threads[index];
        append_part(frame, "threads", &thread.base);
    }
    close_field(frame, start, LARGEST_SIZE_BYTES);
    uint32_t size = htole32((uint32_t)(frame->size - header - FRAME_HEADER_SIZE));
    if (!frame->failed)
        memcpy(frame->data + header, &size, sizeof size);
}
