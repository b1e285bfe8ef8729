/*
 * The low bits of a measured time are noise, which spoils the compression of what they are mixed
 * with. So a column of times has a class for each, one byte, and after those all the low bits,
 * lowest first and padded with zeros to a whole byte.
 *
 * A class below 128 is the value itself. Class 128 + 2n + b is the bits 1 and b, and then n + 6 low
 * bits. Values are unsigned.
 */
#pragma once

#include "common/base.h"

#include <endian.h>
#include <string.h>

enum {
    TIME_LEAST_CLASS = 128,
    TIME_LEAST_BITS = 6,
    TIME_MOST_BITS = 62,
    TIME_PIECE_BITS = 32, /* with what is left of a byte, they fit a word */
    TIME_SLACK = 8,       /* the bytes after a column that may be touched */
};

static inline uint64_t low_bits(uint64_t value, unsigned count)
{
    return value & (((uint64_t)1 << count) - 1);
}

struct time_writer {
    uint8_t *classes;
    uint8_t *bits;
    uint64_t pending;
    unsigned pending_count;
};

static inline struct time_writer time_writer_of(uint8_t *column, size_t count)
{
    return (struct time_writer){.classes = column, .bits = column + count};
}

static inline void time_write_bits(struct time_writer *writer, uint64_t value, unsigned count)
{
    writer->pending |= low_bits(value, count) << writer->pending_count;
    writer->pending_count += count;
    uint64_t word = htole64(writer->pending);
    memcpy(writer->bits, &word, sizeof word);
    writer->bits += writer->pending_count / 8;
    writer->pending >>= writer->pending_count & ~7U;
    writer->pending_count %= 8;
}

static inline void time_write(struct time_writer *writer, uint64_t value)
{
    if (value < TIME_LEAST_CLASS) {
        *writer->classes++ = (uint8_t)value;
        return;
    }
    unsigned count = TIME_MOST_BITS - (unsigned)__builtin_clzll(value);
    *writer->classes++ =
        (uint8_t)(TIME_LEAST_CLASS + 2 * (count - TIME_LEAST_BITS) + (value >> count & 1));
    if (UNLIKELY(count > TIME_PIECE_BITS)) {
        time_write_bits(writer, value, TIME_PIECE_BITS);
        value >>= TIME_PIECE_BITS;
        count -= TIME_PIECE_BITS;
    }
    time_write_bits(writer, value, count);
}

static inline uint8_t *time_writer_end(const struct time_writer *writer)
{
    return writer->bits + (writer->pending_count > 0);
}

struct time_reader {
    const uint8_t *classes;
    const uint8_t *bits;
    size_t position; /* in bits; beyond `end` once the column has proved damaged */
    size_t end;
};

/* The column has at least `count` bytes. */
static inline struct time_reader time_reader_of(const uint8_t *column, size_t size, size_t count)
{
    return (struct time_reader){column, column + count, 0, 8 * (size - count)};
}

static inline uint64_t time_read_bits(struct time_reader *reader, unsigned count)
{
    uint64_t word = 0;
    memcpy(&word, reader->bits + reader->position / 8, sizeof word);
    word = le64toh(word) >> reader->position % 8;
    reader->position += count;
    return low_bits(word, count);
}

static inline uint64_t time_read(struct time_reader *reader)
{
    unsigned class = *reader->classes++;
    if (class < TIME_LEAST_CLASS)
        return class;
    unsigned count = (class - TIME_LEAST_CLASS) / 2 + TIME_LEAST_BITS;
    if (UNLIKELY(count > TIME_MOST_BITS || reader->position + count > reader->end)) {
        reader->position = reader->end + 1;
        return 0;
    }
    uint64_t value = (uint64_t)(2 + class % 2) << count;
    if (LIKELY(count <= TIME_PIECE_BITS))
        return value | time_read_bits(reader, count);
    value |= time_read_bits(reader, TIME_PIECE_BITS);
    return value | time_read_bits(reader, count - TIME_PIECE_BITS) << TIME_PIECE_BITS;
}

/* Whether the values that were read took exactly the column's bytes. */
static inline bool time_reader_is_done(const struct time_reader *reader)
{
    return reader->position <= reader->end && reader->end - reader->position < 8;
}
