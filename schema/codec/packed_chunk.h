/*
 * A chunk of spans that came packed, message after message. Their times and numbers are appended
 * as they are, and their names, forms and texts are only renumbered.
 *
 * After the count of spans it has these sections, in the form that chunk_codec.h describes:
 *
 *   tag  holds
 *   32   the strings, as in any chunk
 *   36   the runs. Each has twice its count of spans, plus 1 if it begins a message; then the
 *        zigzag differences from the run before of its start, first id, parent's id and depth
 *   37   `form_table`
 *   38   `forms`
 *   39   each span's `name_id`
 *   40   `texts`
 *   41   `numbers`, whose differences start afresh with each message
 *   42   `time_classes`
 *   43   `time_bits`, which start at a whole byte with each message
 *
 * Those in quotes are as in PackedSpans of profd.proto. The ids of a run's spans count up by 1.
 */
#pragma once

#include "proto/wire/packed_spans.h"
#include "schema/codec/chunk_codec.h"

enum packed_section {
    PACKED_RUNS,
    PACKED_FORM_TABLE,
    PACKED_FORMS,
    PACKED_NAMES,
    PACKED_TEXTS,
    PACKED_NUMBERS,
    PACKED_TIME_CLASSES,
    PACKED_TIME_BITS,
    PACKED_SECTION_COUNT,
};

struct packed_run {
    int64_t ts;
    int64_t first_id;
    int64_t parent_id;
    int64_t depth;
};

/* Zeroed memory is empty. */
struct packed_chunk {
    size_t span_count;
    bool begins_message; /* the next run does */
    struct packed_run last_run;
    struct string_table strings;
    struct span_forms forms;
    struct buffer sections[PACKED_SECTION_COUNT];
};

/* A checked message, with what its numbers stand for. */
struct packed_message {
    const Profd__PackedSpans *spans;
    const struct span_forms *forms;
    const struct text *strings; /* one for each of `spans->strings` */
    size_t string_bytes;
    uint16_t *string_numbers; /* room for what each is in the chunk */
};

/* False if it needs a closer look than it would get here: it may hold a secret, or is too large. */
bool packed_message_is_plain(const struct packed_message *message);

/* True for a plain message while the chunk is empty. */
bool packed_chunk_has_room(const struct packed_chunk *chunk, const struct packed_message *message);

/* Add a message's strings, then its spans, and then each run. The first gives -EEXIST if it has a
 * string twice, and the second false if memory ran out. `name_ids` has those of its batch. */
int packed_chunk_add_strings(struct packed_chunk *chunk, const struct packed_message *message);
bool packed_chunk_add_spans(struct packed_chunk *chunk, const struct packed_message *message,
                            const int64_t *name_ids);
void packed_chunk_add_run(struct packed_chunk *chunk, struct packed_run run, size_t count);

/* The memory that its columns take. */
size_t packed_chunk_size(const struct packed_chunk *chunk);

/* Replaces the contents of `output`. chunk_decode reads it. */
int packed_chunk_encode(struct chunk_codec *codec, struct packed_chunk *chunk,
                        struct buffer *output);

void packed_chunk_clear(struct packed_chunk *chunk);
void packed_chunk_free(struct packed_chunk *chunk);
