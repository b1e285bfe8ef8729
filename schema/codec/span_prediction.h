/*
 * Nesting predicts most of a span from those before it, so a chunk stores only the surprise.
 *
 * A span's sibling is the latest span of its depth, unless a shallower one has come since. Then:
 *
 * - `ts` is predicted as the sibling's end, or without one as the start of the span before;
 * - `span_id` is predicted as the sibling's, or without one as the id of the span before, if that
 *   is shallower, and else as 0;
 * - `child_dur` is predicted as the sum of `dur` over the later spans whose `span_id` is this
 *   span's id and for which it is the latest span one level up.
 *
 * Depths count modulo 1,024 here.
 */
#pragma once

#include "schema/codec/event.h"

enum {
    NESTING_LEVELS = 1024
};

#define NO_SPAN UINT32_MAX

/* The latest span at each depth below `height`, or NO_SPAN where a depth was skipped. Start it with
 * a height of 0. */
struct nesting {
    uint32_t latest[NESTING_LEVELS];
    size_t height;
};

struct prediction {
    uint64_t ts;
    uint64_t parent_id;
    uint32_t above; /* the latest span one level up */
};

/* Call it for each span in turn. It reads only the spans before `index`. */
static inline struct prediction span_predict(struct nesting *nesting, const struct event *spans,
                                             size_t index, int64_t own_depth)
{
    size_t depth = (uint64_t)own_depth % NESTING_LEVELS;
    bool is_deeper = depth >= nesting->height;
    while (UNLIKELY(nesting->height < depth))
        nesting->latest[nesting->height++] = NO_SPAN;
    uint32_t sibling = is_deeper ? NO_SPAN : nesting->latest[depth];
    struct prediction prediction = {.above = depth > 0 ? nesting->latest[depth - 1] : NO_SPAN};
    if (sibling != NO_SPAN) {
        prediction.ts = (uint64_t)spans[sibling].ts + (uint64_t)spans[sibling].dur;
        prediction.parent_id = (uint64_t)spans[sibling].span_id;
    } else if (index > 0) {
        prediction.ts = (uint64_t)spans[index - 1].ts;
        prediction.parent_id = is_deeper ? (uint64_t)spans[index - 1].id : 0;
    }
    nesting->latest[depth] = (uint32_t)index;
    nesting->height = depth + 1;
    return prediction;
}

/* Whether the span's duration counts towards the predicted `child_dur` of the one above. */
static inline bool is_predicted_child(const struct event *spans, struct prediction prediction,
                                      int64_t parent_id)
{
    return prediction.above != NO_SPAN && spans[prediction.above].id == parent_id;
}
