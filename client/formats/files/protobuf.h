/* Appending protobuf fields to a buffer. */
#pragma once

#include "common/utf8.h"
#include "common/varint.h"

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_EIGHT_BYTES = 1,
    WIRE_SIZED = 2,
};

static inline void protobuf_put(struct buffer *message, unsigned field, enum wire_type type,
                                uint64_t number)
{
    if (!buffer_reserve(message, 2 * VARINT_MAX_SIZE))
        return;
    uint8_t *start = (uint8_t *)message->data;
    uint8_t *place = varint_write(start + message->size, field << 3 | type);
    message->size = (size_t)(varint_write(place, number) - start);
}

static inline void protobuf_integer(struct buffer *message, unsigned field, int64_t value)
{
    protobuf_put(message, field, WIRE_VARINT, (uint64_t)value);
}

static inline void protobuf_double(struct buffer *message, unsigned field, double value)
{
    varint_append(message, field << 3 | WIRE_EIGHT_BYTES);
    uint64_t bits = (uint64_t)double_to_bits(value);
    for (unsigned shift = 0; shift < 64; shift += 8)
        buffer_append_byte(message, (char)(bits >> shift));
}

static inline void protobuf_bytes(struct buffer *message, unsigned field, struct text bytes)
{
    protobuf_put(message, field, WIRE_SIZED, bytes.size);
    buffer_append(message, bytes.data, bytes.size);
}

/* Begins a field whose size is not known yet, and returns what protobuf_close needs. */
static inline size_t protobuf_open(struct buffer *message, unsigned field)
{
    protobuf_put(message, field, WIRE_SIZED, 0);
    return message->size;
}

/* One byte was left for the size, so a longer one moves the contents. */
static inline void protobuf_close(struct buffer *message, size_t start)
{
    if (message->failed || !buffer_reserve(message, VARINT_MAX_SIZE))
        return;
    size_t size = message->size - start;
    size_t extra = 0;
    for (size_t rest = size >> 7; rest > 0; rest >>= 7)
        extra++;
    if (extra > 0)
        memmove(message->data + start + extra, message->data + start, size);
    varint_write((uint8_t *)message->data + start - 1, size);
    message->size += extra;
}

/* A string must be valid UTF-8. */
static inline void protobuf_string(struct buffer *message, unsigned field, struct text text)
{
    size_t start = protobuf_open(message, field);
    utf8_append_repaired(message, text);
    protobuf_close(message, start);
}
