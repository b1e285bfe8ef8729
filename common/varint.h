/* Integers in seven bits a byte, lowest first, as protobuf has them. */
#pragma once

#include "common/buffer.h"

enum {
    VARINT_MAX_SIZE = 10
};

/* Reading past the end gives zeros and sets `failed`. */
struct byte_reader {
    const uint8_t *at;
    const uint8_t *end;
    bool failed;
};

static inline struct byte_reader byte_reader_of(struct text bytes)
{
    return (struct byte_reader){(const uint8_t *)bytes.data,
                                (const uint8_t *)bytes.data + bytes.size, false};
}

static inline uint8_t *varint_write(uint8_t *output, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *output++ = (uint8_t)(value | 0x80);
    *output++ = (uint8_t)value;
    return output;
}

/* The same, without a branch between one byte and two, which durations make hard to predict. It may
 * write a byte too many. */
static inline uint8_t *varint_write_wide(uint8_t *output, uint64_t value)
{
    if (UNLIKELY(value >= 1 << 14))
        return varint_write(output, value);
    unsigned high = (unsigned)value >> 7;
    unsigned is_long = high != 0;
    output[0] = (uint8_t)(value | is_long << 7);
    output[1] = (uint8_t)high;
    return output + 1 + is_long;
}

static inline void varint_append(struct buffer *output, uint64_t value)
{
    uint8_t bytes[VARINT_MAX_SIZE];
    buffer_append(output, bytes, (size_t)(varint_write(bytes, value) - bytes));
}

static inline uint64_t varint_read(struct byte_reader *input)
{
    if (LIKELY(input->at < input->end && *input->at < 0x80))
        return *input->at++;
    uint64_t value = 0;
    for (unsigned shift = 0; LIKELY(input->at < input->end && shift < 64); shift += 7) {
        uint8_t byte = *input->at++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    input->failed = true;
    return 0;
}

/* The same, without a branch between one byte and two. */
static inline uint64_t varint_read_wide(struct byte_reader *input)
{
    const uint8_t *at = input->at;
    if (UNLIKELY(input->end - at < 2 || (at[0] & at[1]) >= 0x80))
        return varint_read(input);
    unsigned is_long = at[0] >> 7;
    input->at += 1 + is_long;
    return (at[0] & 0x7fU) | ((unsigned)at[1] << 7 & -is_long);
}

/* For bytes that are known to hold another value. Most take one byte or two. */
static inline uint64_t varint_take(const uint8_t **place, bool *is_too_long)
{
    const uint8_t *at = *place;
    uint64_t value = at[0];
    if (LIKELY(value < 0x80)) {
        *place = at + 1;
        return value;
    }
    value += ((uint64_t)at[1] << 7) - 0x80;
    size_t size = 2;
    for (; UNLIKELY(at[size - 1] >= 0x80); size++) {
        if (size == VARINT_MAX_SIZE) {
            *is_too_long = true;
            break;
        }
        value += ((uint64_t)at[size] - 1) << 7 * size;
    }
    *place = at + size;
    return value;
}

/* How many values end in the bytes. */
static inline size_t varint_count(struct text column)
{
    size_t continued = 0;
    size_t at = 0;
    for (; at + sizeof(uint64_t) <= column.size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, column.data + at, sizeof word);
        continued += (word >> 7 & 0x0101010101010101U) * 0x0101010101010101U >> 56;
    }
    for (; at < column.size; at++)
        continued += (uint8_t)column.data[at] >> 7;
    return column.size - continued;
}

/* A varint size, and then that many bytes. */
static inline struct text sized_bytes_read(struct byte_reader *input)
{
    uint64_t size = varint_read(input);
    if (size > (size_t)(input->end - input->at)) {
        input->failed = true;
        size = 0;
    }
    input->at += size;
    return (struct text){(const char *)input->at - size, size};
}

/* Small numbers of either sign become small. */
static inline uint64_t zigzag(uint64_t value)
{
    return value << 1 ^ -(value >> 63);
}

static inline uint64_t unzigzag(uint64_t value)
{
    return value >> 1 ^ -(value & 1);
}
