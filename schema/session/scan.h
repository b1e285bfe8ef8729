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

/* The spans that overlap the selection's window, thread by thread, each before its children. Only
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
    const struct selection *selection = &walk->reader->selection;
    for (;;) {
        const struct event *span =
            LIKELY(walk->chunk && walk->sources[walk->current].next < walk->unrivalled_end)
                ? walk->sources[walk->current].next++
                : span_walk_choose(walk);
        if (!span || overlaps_window(span->ts, span->dur, selection->from, selection->to))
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

/* What a counter last showed before the selection's window. */
struct counter_opening {
    int64_t ts;
    double value;
};

/* Fills a map from (process, name) to openings, for the processes that are alive in the window. */
void counters_find_openings(struct reader *reader, const struct plan *counters,
                            struct hash_map *openings);

/* A stretch of the window from which events are, or may be, missing. */
struct gap {
    int64_t from;
    int64_t to;
    int64_t process_id; /* 0 for all */
    int64_t events;     /* -1 if unknown */
    char reason[32];
    bool
        is_pending; /* it is not in `losses`, as it may yet be filled or is of this reading alone */
    bool is_cut;    /* by the window, so that not all of its events need be from there */
};

/* SQL for the first time after a loss. Most include their end, as that is when an event was lost.
 */
#define LOSS_END "ts + dur + (reason NOT IN ('paused', 'outline_only', 'gpu_late'))"

/* In order of time. Call it under the same pin as the plans are made. */
struct gap *gaps_find(struct reader *reader, size_t *count);

/* Once all is read: puts gaps in front for what has expired since the pin, and for the damage
 * that was passed over. */
void gaps_add_unread(struct reader *reader, struct gap **gaps, size_t *count);
