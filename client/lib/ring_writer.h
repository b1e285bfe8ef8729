/*
 * A thread's side of its ring, off the fast path: making room, and what happens when there is none.
 *
 * A begin that does not fit stays on the thread's stack, unannounced. If room returns while it is
 * open, it is announced late with its true start; if not, it counts as lost when it ends. Spans
 * from before the epoch are announced the same way. So the reader's stack is always the bottom of
 * the thread's, and no drop can unbalance it.
 */
#pragma once

#include "common/utf8.h"
#include "proto/shm/region.h"

/* Where the texts are empty, `.kept.data` may be NULL. */
struct record_parts {
    unsigned kind;
    uint64_t first;
    uint64_t second;
    struct cut_text first_text;
    struct cut_text second_text;
    uint8_t point_kind;
};

/* True while recording, and then the functions below may be called. */
bool ring_writer_sync(struct slot *slot);

/* Call these two before changing the stack's depth, but with the new name in place. */
void ring_writer_begin(struct slot *slot, const struct record_parts *begin);
void ring_writer_end(struct slot *slot);

void ring_writer_point(struct slot *slot, const struct record_parts *point);
void ring_writer_arg(struct slot *slot, struct record_parts *arg);
void ring_writer_arg_next(struct slot *slot);
void ring_writer_end_thread(struct slot *slot);

/* For the slot that belongs to no thread. False if there is no room. A record that is not needed
 * never waits, and leaves half of the ring to those that are. */
bool ring_writer_shared(struct slot *slot, const struct record_parts *parts, bool is_needed);

static inline uint32_t record_parts_words(const struct record_parts *parts)
{
    return RECORD_WORDS + words_for(parts->first_text.size + parts->second_text.size);
}

static inline void record_parts_write(uint64_t *place, const struct record_parts *parts,
                                      uint64_t ticks)
{
    struct record *record = (struct record *)place;
    record->stamp = record_stamp(parts->kind, ticks);
    record->first = parts->first;
    record->second = parts->second;
    record->first_size = (uint32_t)parts->first_text.size;
    record->second_size = parts->second_text.size & 0xffffff;
    record->point_kind = parts->point_kind;
    utf8_copy_cut(record->text, parts->first_text);
    utf8_copy_cut(record->text + parts->first_text.size, parts->second_text);
}
