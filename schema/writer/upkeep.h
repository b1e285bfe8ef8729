/*
 * What is done to a session's file between commits: expiring, merging and shrinking. Each step is a
 * transaction of its own, small enough for the write-ahead log, and loses nothing if it fails.
 *
 * A rolling session has three stretches. Before `outline_ts` all is gone. From there to `detail_ts`
 * the outline is whole. From there on everything is. A chunk goes only once it has ended, so some
 * older events linger in each stretch.
 */
#pragma once

#include "schema/writer/parts.h"

/* What the rows of the plain tables take, roughly, beyond their texts. */
enum {
    STEP_ROW_BYTES = 130,
    SMALL_ROW_BYTES = 60,
    PROCESS_ROW_BYTES = 400,
};

/* Each of these is a step, and returns whether it found anything to do. */

/* expiry.c */
bool expiry_thin_detail(struct writer *writer, int64_t before_ts);
bool expiry_drop_outline_part(struct writer *writer, int64_t latest_end);
bool expiry_clear_dropped(struct writer *writer);

/* uses.c */
bool uses_sweep(struct writer *writer);

/* merge.c */
bool merge_next_lanes(struct writer *writer);

/* expiry.c */
int64_t expiry_first_part_end(struct writer *writer);
int64_t expiry_outline_bytes(struct writer *writer);
void expiry_add_to_outline(struct writer *writer, int64_t events, int64_t bytes);

/* merge.c. Keeps of each counter the least, the greatest and the last sample of each minute.
 * Returns how many it took out. */
int64_t counters_thin(struct writer *writer, struct event_list *samples);

/* How many rows a step may change. Each can be on a page of its own. */
static inline int64_t upkeep_row_limit(const struct writer *writer)
{
    return (int64_t)writer->space.step_bytes / 1024;
}
