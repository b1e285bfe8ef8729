/*
 * Ranges: a collector's spans, which share a thread's stack with the program's but may end in any
 * order. Stored spans nest strictly, so where two cross, the range gives way:
 *
 * - One that is above a span or a range that ends is cut there, and continued at once.
 * - One that ends under a span of the program's is held until that ends, and says by how much.
 *
 * For this the library must see every end, so a thread's first range shuts its inline paths for
 * good.
 */
#pragma once

#include "proto/shm/region.h"

/* An entry is all zeros for a span of the program's, and above the top of the stack. A held one is
 * never at the top. */
struct range {
    uint64_t key;
    int64_t held_since;
};

struct ranges {
    uint32_t count;
    uint32_t seen_strays;
    bool has_held;  /* ever */
    uint32_t limit; /* in place of the writer's, which the program can see */
    struct range at_depth[MAX_SPAN_DEPTH];
};

/* profd_end, for a thread that has ranges. */
void ranges_end_program_span(struct slot *slot);

extern uint32_t ranges_stray_count;
void ranges_take_stray_pops(struct slot_writer *writer);

static inline bool ranges_have_strays(const struct slot_writer *writer)
{
    return writer->ranges &&
           UNLIKELY(writer->ranges->seen_strays != LOAD_RELAXED(ranges_stray_count));
}

/* Ends the thread's ranges that other threads have popped. */
static inline void ranges_before_begin(struct slot_writer *writer)
{
    if (ranges_have_strays(writer))
        ranges_take_stray_pops(writer);
}

/* Whether the innermost span is the program's, and its end releases no range. */
static inline bool ranges_are_aside(const struct slot_writer *writer)
{
    return writer->depth <= MAX_SPAN_DEPTH && !writer->ranges->has_held &&
           writer->ranges->at_depth[writer->depth - 1].key == 0;
}

static inline uint32_t ranges_program_depth(const struct slot_writer *writer)
{
    return writer->depth - (writer->ranges ? writer->ranges->count : 0);
}

/* Nobody clears this limit, so what would clear the writer's is checked here. */
static inline bool ranges_have_fast_room(const struct slot_writer *writer)
{
    return writer->ranges && writer->head < writer->ranges->limit && writer->is_introduced &&
           !writer->args_go_to_next && LOAD_ACQUIRE(writer->epoch) == writer->synced_epoch;
}
