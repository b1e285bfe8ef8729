/*
 * A chunk is one or more zstd frames with checksums. Inside, with every number a varint:
 *
 *   the count of events, then sections to the end, each: tag, coding, size, bytes
 *
 *   tag  holds
 *   0-10 that `enum event_field` of each event, in the section's coding; absent if all are 0
 *   32   the strings: for each, its size and bytes
 *   33   each event's count of arguments
 *   34   each argument's key, as a string's index times 4, plus its `enum arg_type`
 *   35   each argument's value: an integer as the zigzag difference from the last one of its key,
 *        a double as its bits with the bytes reversed, a text as a string's index
 *
 *   coding  each value is
 *   0       zigzag
 *   1       the zigzag difference from the one before
 *   2       XORed with the one before and its bytes reversed, which suits doubles
 *   3       a class and low bits, not varints; see time_coding.h
 *
 * Sections come in the order of their tags. Unknown tags are skipped. All arithmetic wraps.
 *
 * Spans are in order of start, then id, and may overlap in any way. Three of their fields are
 * stored as the difference from what nesting predicts; span_prediction.h has the rule. Their `id`
 * has coding 1, and their other fields coding 0, except that `ts` and `dur` may both have coding 3.
 *
 * A chunk of spans that came packed has other sections, which packed_chunk.h lists.
 *
 * `chunks.name_ids` lists the distinct names of a chunk in ascending order, as differences.
 */
#pragma once

#include "common/varint.h"
#include "schema/codec/event.h"

enum {
    CHUNK_MAX_EVENTS = 1 << 17
};

/* No sum of a time and a duration within these can overflow. */
#define CHUNK_MAX_TIME (((int64_t)1 << 62) - 1)

/* Zeroed memory is ready for use. */
struct chunk_codec {
    int level;               /* zstd's; 0 for the quickest */
    bool has_rounded_times;  /* their low bits may be no noise, as in another tool's trace */
    bool may_omit_arguments; /* in decoding, where that saves time */
    struct ZSTD_CCtx_s *compressor;
    struct ZSTD_DCtx_s *decompressor;
    struct buffer plain;
    struct buffer section;
    uint64_t *unexplained; /* each span's `child_dur`, less its prediction */
    size_t unexplained_capacity;
    uint64_t *last_of_key;
    size_t key_capacity;
};

/* Both replace the contents of their last parameter. Damage gives -EBADMSG. */
int chunk_encode(struct chunk_codec *codec, enum event_kind kind, const struct event_list *list,
                 struct buffer *chunk);
int chunk_decode(struct chunk_codec *codec, enum event_kind kind, struct text chunk,
                 struct event_list *list);

void chunk_codec_free(struct chunk_codec *codec);

int chunk_encode_names(enum event_kind kind, const struct event_list *list,
                       struct buffer *name_ids);
bool chunk_has_name(struct text name_ids, int64_t name_id);

/* The ids may repeat, and may be left in another order. */
void chunk_encode_name_ids(uint64_t *ids, size_t count, struct buffer *name_ids);

struct chunk_names {
    struct byte_reader input;
    uint64_t id;
};

static inline struct chunk_names chunk_names_of(struct text name_ids)
{
    return (struct chunk_names){byte_reader_of(name_ids), 0};
}

/* 0 at the end. */
static inline int64_t chunk_names_next(struct chunk_names *names)
{
    if (names->input.at >= names->input.end || names->input.failed)
        return 0;
    return (int64_t)(names->id += varint_read(&names->input));
}

/* The least power of 4 that exceeds the extent, for `chunks.reach`. */
int chunk_extent_class(int64_t extent);
