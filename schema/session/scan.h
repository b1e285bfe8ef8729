/* Going through the events of a plan. */
#pragma once

#include "schema/session/plan.h"

/* Chunk by chunk, selected or not. Start it with the first two members. */
struct scan {
    struct reader *reader;
    const struct plan *plan;
    size_t next_chunk;
    struct loaded_chunk *chunk; /* the one that the last event is from */
    size_t next_event;
};

const struct event *scan_next(struct scan *scan);
void scan_end(struct scan *scan);

struct walk_source {
    struct loaded_chunk *chunk;
    const struct event *next;
};

/* The spans that overlap the plan's window, thread by thread, each before its children. Only
 * the chunks that overlap the current span's start are in memory. */
struct span_walk {
    struct reader *reader;
    const struct plan *plan;
    bool keeps_chunks;  /* as the next walk is likely to want them too */
    bool mixes_threads; /* the plan is in order of time alone, and so is the walk */
    size_t next_chunk;
    struct loaded_chunk *chunk;
    struct walk_source *sources;
    size_t source_count;
    size_t source_capacity;
    size_t current;
    const struct event *unrivalled_end; /* the current source is first in line up to here */
};

const struct event *span_walk_choose(struct span_walk *walk);
void span_walk_end(struct span_walk *walk);

static inline const struct event *span_walk_next(struct span_walk *walk)
{
    struct time_range window = walk->plan->window;
    for (;;) {
        const struct event *span =
            LIKELY(walk->chunk && walk->sources[walk->current].next < walk->unrivalled_end)
                ? walk->sources[walk->current].next++
                : span_walk_choose(walk);
        if (!span || overlaps_window(span->ts, span->dur, window.from, window.to))
            return span;
    }
}

/* The end of an open span is only the last time at which it was known to be running. */
static inline bool span_is_running_at(const struct event *span, int64_t ts)
{
    return span->ts <= ts && span->ts + span->dur + (span->flags & EVENT_OPEN ? 1 : 0) > ts;
}

/* The index of the first span that starts at or after `ts`. */
size_t spans_first_from(const struct event_list *spans, int64_t ts);
