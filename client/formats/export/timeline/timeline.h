/* What a trace of a window holds, in whichever encoding. docs/traces.md has the rules. */
#pragma once

#include "client/formats/export/timeline/encoder.h"
#include "schema/session/members.h"
#include "schema/session/scan.h"

enum {
    SPAN_PAGE_WORDS = 8
};

struct timeline {
    const struct export_job *job;
    struct reader *reader;
    const struct selection *selection;
    struct output *output;
    struct encoding encoding;
    struct encoder *encoder;
    struct export_result *result;
    struct tracks tracks;
    struct plan plans[EVENT_KIND_END];
    struct hash_map openings;
    int64_t from;
    int64_t to;
    int64_t written[EVENT_KIND_END];
    uint64_t planned_events;

    /* With filters on, which spans are in the trace for flows to bind to: a bit for each id. */
    bool notes_spans;
    struct hash_map written_spans;
    struct hash_map displaced_spans; /* the track of each that is not on its thread's, for flows */

    /* The calls that arrows can start from: a bit for each correlation id of each process. */
    struct hash_map written_calls;
    struct early_launch *early_launches; /* from before the window, of work that is in it */
    size_t early_launch_count;
};

/* timeline.c. These are false if the export has failed and should stop. */
bool timeline_write_blocks(struct timeline *timeline);

static inline bool timeline_drain(struct timeline *timeline)
{
    return !output_has_block(timeline->output) || timeline_write_blocks(timeline);
}

/* Call it after each event. */
static inline bool timeline_finish_event(struct timeline *timeline)
{
    timeline->result->events++;
    return timeline_drain(timeline);
}

#define SCAN_OF(timeline, kind)                                                                    \
    CLEANUP(scan_end)                                                                              \
    struct scan scan = {.reader = (timeline)->reader, .plan = &(timeline)->plans[kind]}

/* The next of them that is selected. */
static inline const struct event *timeline_next(const struct timeline *timeline, struct scan *scan)
{
    const struct event *event = scan_next(scan);
    while (event && !reader_selects(scan->reader, timeline->selection, scan->plan->kind, event))
        event = scan_next(scan);
    return event;
}

/* The name of one of profd's own events. */
static inline struct name timeline_name(const char *category, struct text text)
{
    return (struct name){.category = text_of(category), .text = text};
}

/* The same for flows, of which there can be too many to escape each one's. */
#define TIMELINE_FLOW_NAME(word)                                                                   \
    {                                                                                              \
        TEXT_OF_LITERAL(word), TEXT_OF_LITERAL(word),                                              \
            TEXT_OF_LITERAL("\"cat\":\"" word "\",\"name\":\"" word "\""), true                    \
    }
#define TEXT_OF_LITERAL(literal)                                                                   \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }

/* Begins a slice that is clipped to the window. NULL if memory ran out. */
static inline const struct slice_track *timeline_begin_slice(struct timeline *timeline,
                                                             struct track_group *group,
                                                             const struct name *name, int64_t ts,
                                                             int64_t dur)
{
    int64_t start = MAX(ts, timeline->from);
    int64_t end = MIN(ts + dur, timeline->to);
    const struct slice_track *slices = track_group_place(group, &timeline->tracks, start, end);
    if (slices)
        timeline->encoding.begin_slice(timeline->encoder, slices->track, name, start, end);
    return slices;
}

/* These give arguments to the event that has begun. */
static inline void timeline_add(struct timeline *timeline, const char *key, struct value value)
{
    timeline->encoding.add_value(timeline->encoder, text_of(key), &value);
}

static inline void timeline_add_integer(struct timeline *timeline, const char *key, int64_t integer)
{
    timeline_add(timeline, key, (struct value){.type = VALUE_INTEGER, .integer = integer});
}

static inline void timeline_add_text(struct timeline *timeline, const char *key, struct text text)
{
    timeline_add(timeline, key, (struct value){.type = VALUE_TEXT, .text = text});
}

static inline void timeline_add_mark(struct timeline *timeline, const char *key)
{
    timeline_add(timeline, key, (struct value){.type = VALUE_TRUE});
}

static inline void timeline_add_arguments(struct timeline *timeline,
                                          const struct loaded_chunk *chunk,
                                          const struct event *event)
{
    if (event->arg_count > 0)
        timeline->encoding.add_arguments(timeline->encoder, &chunk->list, event);
}

/* The markers that a span with this true extent and these flags needs. */
void timeline_add_markers(struct timeline *timeline, int64_t ts, int64_t dur, int64_t flags);

/* The `args` of a row in a plain table as one more argument, unless there are none. */
void timeline_add_stored_args(struct timeline *timeline, struct text args);

/* Which thread the event is of, if that shares its track. */
void timeline_add_true_thread(struct timeline *timeline, int64_t thread_id);

static inline void timeline_end_event(struct timeline *timeline)
{
    timeline->encoding.end_event(timeline->encoder);
}

/* summary.c. Each appends a JSON object; the first, only for a trace of one rank. */
void timeline_describe_rank(struct timeline *timeline, struct buffer *json);
void timeline_summarise(struct timeline *timeline, struct buffer *json);

/* slices.c. Sets of ids, in pages. `group` keeps sets apart. */
void timeline_note_id(struct timeline *timeline, struct hash_map *pages, int64_t group, int64_t id);
bool timeline_has_id(const struct hash_map *pages, int64_t group, int64_t id);

void timeline_write_spans(struct timeline *timeline);
void timeline_write_steps(struct timeline *timeline);
void timeline_write_gaps(struct timeline *timeline);
bool timeline_has_span(const struct timeline *timeline, int64_t span_id);

/* gpu.c. The first gives the earliest time that the trace will have. */
int64_t timeline_find_early_launches(struct timeline *timeline);
void timeline_write_early_launches(struct timeline *timeline);
bool timeline_write_call(struct timeline *timeline, struct track_group *group,
                         const struct loaded_chunk *chunk, const struct event *call);
void timeline_write_gpu_work(struct timeline *timeline);

/* The GPU that a counter of the host is about, as a process for tracks_pid; else the host. */
int64_t timeline_owner_of_host_counter(struct timeline *timeline, int64_t host_id,
                                       const struct name *name);

/* points.c */
void timeline_write_instants(struct timeline *timeline);
void timeline_write_errors(struct timeline *timeline);
void timeline_write_counters(struct timeline *timeline);
void timeline_write_async_spans(struct timeline *timeline);

/* flows.c */
void timeline_write_flows(struct timeline *timeline);

/* births.c */
void timeline_write_births(struct timeline *timeline);

/* flame_charts.c */
void timeline_write_flame_charts(struct timeline *timeline);
