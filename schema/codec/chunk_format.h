/* What the encoders and decoders agree on. chunk_codec.h has the layout. */
#pragma once

#include "schema/codec/chunk_codec.h"

#define MAX_PLAIN_SIZE (64 * MIB)

enum {
    TAG_STRINGS = 32,
    TAG_ARG_COUNTS,
    TAG_ARG_KEYS,
    TAG_ARG_VALUES,
    TAG_PACKED,              /* plus an `enum packed_section` */
    LEAST_NOISE_APART = 512, /* bytes; fewer are not worth a block of their own */
    ARG_TYPE_BITS = 2,
};

enum coding {
    CODING_PLAIN,
    CODING_DIFFERENCE,
    CODING_DOUBLE,
    CODING_TIME,
};

/* Both of these have CODING_TIME, or neither has. */
static inline bool is_span_time(enum event_kind kind, enum event_field field)
{
    return kind == EVENT_SPAN && (field == FIELD_TS || field == FIELD_DUR);
}

/* Unless it is CODING_TIME. */
static inline enum coding choose_coding(enum event_kind kind, enum event_field field)
{
    if (kind == EVENT_SPAN)
        return field == FIELD_ID ? CODING_DIFFERENCE : CODING_PLAIN;
    if (kind_traits(kind)->has_launch && (field == FIELD_SPAN_ID || field == FIELD_OTHER_THREAD_ID))
        return CODING_PLAIN;
    if (kind_traits(kind)->has_stack && (field == FIELD_THREAD_ID || field == FIELD_DEPTH))
        return CODING_PLAIN;
    if (field == FIELD_VALUE)
        return kind_traits(kind)->is_level ? CODING_DOUBLE : CODING_PLAIN;
    bool is_plain = field == FIELD_DUR || field == FIELD_NAME_ID || field == FIELD_FLAGS;
    return is_plain ? CODING_PLAIN : CODING_DIFFERENCE;
}

static inline bool clear_last_of_key(struct chunk_codec *codec, size_t string_count)
{
    if (!ARRAY_RESERVE(codec->last_of_key, codec->key_capacity, string_count))
        return false;
    memset(codec->last_of_key, 0, string_count * sizeof *codec->last_of_key);
    return true;
}

static inline struct text text_between(const void *start, const void *end)
{
    return (struct text){start, (size_t)((const char *)end - (const char *)start)};
}

/* ---- chunk_frame.c ---- */

/* The places in the plain text where a zstd block ends. Each block has its own Huffman code. */
struct cuts {
    size_t places[4];
    size_t count;
};

/* These work on `codec->plain`. The second takes over `codec->section`. */
void chunk_append_section(struct chunk_codec *codec, unsigned tag, enum coding coding,
                          struct text bytes);
void chunk_append_strings(struct chunk_codec *codec, const struct string_table *strings);
int chunk_compress(struct chunk_codec *codec, const struct cuts *cuts, struct buffer *chunk);
int chunk_decompress(struct chunk_codec *codec, struct text chunk);

/* A search for repeats in noise finds short ones by chance, which take long and save nothing. */
enum frame_contents {
    FRAME_OF_REPEATS,
    FRAME_OF_NOISE,
};

/* Appends a frame to the chunk, and empties `codec->plain`. */
int chunk_compress_frame(struct chunk_codec *codec, enum frame_contents contents,
                         struct buffer *chunk);

/* The input fails unless this one is next. */
struct text chunk_read_section(struct byte_reader *input, unsigned tag);
int chunk_read_strings(struct byte_reader *section, struct string_table *strings);

/* ---- packed_decode.c ---- */

/* The input is after the count of spans, for which the list has room. */
int packed_chunk_decode(struct chunk_codec *codec, struct byte_reader *input,
                        struct event_list *list);
