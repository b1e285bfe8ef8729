/* What the parts of the Chrome exporter share. docs/traces.md has the rules that they keep. */
#pragma once

#include "client/profctl/export/chrome_tracks.h"
#include "client/profctl/export/export.h"
#include "common/json.h"
#include "schema/reader/scan.h"

enum {
    SPAN_PAGE_WORDS = 8
};

struct chrome {
    struct reader *reader;
    struct output *output;
    struct buffer *json;
    struct export_result *result;
    struct tracks tracks;
    struct plan plans[EVENT_KIND_END];
    struct hash_map openings;
    int64_t from;
    int64_t to;
    int64_t base;
    int64_t written[EVENT_KIND_END];
    uint64_t planned_events;

    /* With filters on, which spans are in the trace for flows to bind to: a bit for each id. */
    bool notes_spans;
    struct hash_map written_spans;

    /* The calls that arrows can start from: a bit for each correlation id of each process. */
    struct hash_map written_calls;
    struct early_launch *early_launches; /* from before the window, of work that is in it */
    size_t early_launch_count;
};

/* chrome.c. Call it after each event; false if the export has failed and should stop. */
bool chrome_finish_event_slowly(struct chrome *chrome);

static inline bool chrome_finish_event(struct chrome *chrome)
{
    chrome->result->events++;
    return LIKELY(chrome->json->size < 256 * KIB) || chrome_finish_event_slowly(chrome);
}

/* Microseconds with three decimals, from integers so that no nanosecond is lost. */
static inline char *chrome_write_microseconds(char *place, int64_t nanoseconds)
{
    uint64_t size = nanoseconds < 0 ? -(uint64_t)nanoseconds : (uint64_t)nanoseconds;
    if (UNLIKELY(nanoseconds < 0))
        *place++ = '-';
    place = decimal_write(place, size / 1000);
    unsigned fraction = (unsigned)(size % 1000);
    place[0] = '.';
    place[1] = (char)('0' + fraction / 100);
    place[2] = (char)('0' + fraction / 10 % 10);
    place[3] = (char)('0' + fraction % 10);
    return place + 4;
}

/* Appends the text, and then the duration. */
void chrome_append_time(struct chrome *chrome, const char *before, int64_t nanoseconds);

/* Appends the markers that a span with this true extent and these flags needs, as arguments. */
void chrome_append_markers(struct chrome *chrome, int64_t ts, int64_t dur, int64_t flags);

/* Appends the `args` of a row in a plain table as one more argument, unless there are none. */
void chrome_append_stored_args(struct chrome *chrome, struct text args);

/* chrome_slices.c. A clipped slice, up to its arguments; NULL if memory ran out. */
const struct lane *chrome_begin_slice(struct chrome *chrome, struct lanes *lanes, struct text names,
                                      int64_t ts, int64_t dur);

/* Sets of ids, in pages. `group` keeps sets apart. */
void chrome_note_id(struct chrome *chrome, struct hash_map *pages, int64_t group, int64_t id);
bool chrome_has_id(const struct hash_map *pages, int64_t group, int64_t id);

void chrome_write_spans(struct chrome *chrome);
void chrome_write_steps(struct chrome *chrome);
void chrome_write_gaps(struct chrome *chrome);
bool chrome_has_span(const struct chrome *chrome, int64_t span_id);

/* chrome_gpu.c. The first gives the earliest time that the trace will have. */
int64_t chrome_find_early_launches(struct chrome *chrome);
void chrome_write_early_launches(struct chrome *chrome);
bool chrome_write_call(struct chrome *chrome, struct lanes *lanes, const struct loaded_chunk *chunk,
                       const struct event *call);
void chrome_write_gpu_work(struct chrome *chrome);

/* The GPU that a counter of the host is about, as a process for tracks_pid; else 0. */
int64_t chrome_owner_of_host_counter(struct chrome *chrome, const struct name *name);

/* chrome_points.c */
void chrome_write_instants(struct chrome *chrome);
void chrome_write_errors(struct chrome *chrome);
void chrome_write_counters(struct chrome *chrome);
void chrome_write_async_spans(struct chrome *chrome);
void chrome_write_flows(struct chrome *chrome);

/* chrome_births.c */
void chrome_write_births(struct chrome *chrome);
