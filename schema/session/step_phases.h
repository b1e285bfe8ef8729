/*
 * A step's time by phase: how long each thread's spans were in each part of it.
 *
 * Each sum is an EVENT_PHASE at the step's start. Its `flags` are the part, its `value` is the
 * time, and its name is that of the outermost span that gave it that part, or 0 for several or
 * operators.
 */
#pragma once

#include "schema/session/reader.h"

/* The steps are in order, and do not overlap. Their sums are appended in the same order. Steps with
 * more spans than that together get none. */
void step_phases_sum(struct reader *reader, int64_t process_id, const struct time_range *steps,
                     size_t count, int64_t most_spans, struct event_list *phases);
