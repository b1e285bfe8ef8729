/* The events that a session should hold, worked out from the program's log. */
#pragma once

#include "tests/e2e/property_log.h"

/* The end of whatever is still running in a live session. */
#define STILL_RUNNING INT64_MAX

enum {
    MOST_THREADS = 16
};

struct window {
    int64_t from;
    int64_t to;
};

enum model_kind {
    MODEL_SPAN,
    MODEL_STEP,
    MODEL_ASYNC,
    MODEL_INSTANT,
    MODEL_SAMPLE,
    MODEL_FLOW,
    MODEL_LONE_OUT, /* its time is known only to be between `ts` and `end` */
};

struct model_thread {
    int pid;
    int tid;
    const char *name;
    int64_t end;
    int64_t process_end;
    struct model_event *innermost;
    json_t *next_args;
};

struct model_event {
    enum model_kind kind;
    const struct model_thread *thread;
    const struct model_thread *end_thread;
    const char *category;
    const char *name;
    uint64_t id;
    int64_t ts;
    int64_t end;
    double value;
    json_t *args;
    struct model_event *parent; /* the span that was open at its start */
    bool is_open;
    bool is_drawable; /* a flow that joins two spans */
    bool is_hidden;   /* by the pause */
};

struct model {
    struct window session; /* when live, up to a time by which the program stood still */
    struct window pause;   /* empty if there was none */
    int64_t paused_events;
    int64_t clock_offset;
    struct model_thread threads[MOST_THREADS];
    size_t thread_count;
    struct model_event *events; /* each thread's spans and each counter's samples are in order */
    struct model_event *end;
};

/* The model of the session "s", which also tells when it, its threads and its processes ended. */
struct model *model_build(const struct call_log *log, struct window pause);
void model_free(struct model *model);

bool is_same_counter(const struct model_event *event, const struct model_event *sample);

static inline bool window_holds(struct window window, int64_t ts)
{
    return window.from <= ts && ts < window.to;
}

/* The length of the part of an event that is in the window, or less than 0 if it does not belong.
 */
static inline int64_t length_within(struct window window, int64_t ts, int64_t end)
{
    if (ts == end)
        return window_holds(window, ts) ? 0 : -1;
    int64_t length = MIN(end, window.to) - MAX(ts, window.from);
    return length > 0 ? length : -1;
}
