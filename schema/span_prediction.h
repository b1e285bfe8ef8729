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

#include "schema/event.h"

struct span_residual {
    int64_t ts;
    int64_t span_id;
    int64_t child_dur;
};

void span_prediction_subtract(const struct event *spans, struct span_residual *residuals,
                              size_t count);
void span_prediction_add(struct event *spans, size_t count);
