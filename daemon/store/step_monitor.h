/* Noticing slow steps, stalls and errors in the streams that `recent` follows. */
#pragma once

#include "schema/writer/ends.h"

struct missing_process;
struct store;
struct stored_stream;

enum {
    REMEMBERED_STEPS = 32
};

struct durations {
    int64_t latest[REMEMBERED_STEPS];
    size_t count; /* of all that there have been */
};

/* Times are the host's. */
struct step_history {
    struct durations durations;
    struct durations periods; /* from one start to the next */
    int64_t number;
    int64_t start; /* of the latest; 0 if there is none */
    int64_t known_until;
    uint64_t framework_thread; /* the serial of the one on which a framework has ended a step */
    int64_t last_work;         /* when that one last made a span, as it does while it evaluates */
    bool is_after_framework_step;
    bool is_open;
    bool has_stalled;
    bool were_unseen; /* up to `start`, which is then no step's own */
};

/* Trouble in a step may have begun anywhere in it. */
static inline int64_t start_of_work(const struct step_history *steps, int64_t time)
{
    return steps->is_open ? steps->start : time;
}

void steps_recall(struct step_history *steps, const struct recalled_step *recalled, size_t count);

/* For when `recent` was stopped or paused. A stall then counts from that time. */
void steps_skip_to(struct step_history *steps, int64_t time);
void steps_see_batch(struct store *store, struct stored_stream *stream, const Profd__Batch *batch);
void steps_check_stream(struct store *store, struct stored_stream *stream, bool is_on_time);
void steps_check_missing(struct store *store, struct missing_process *missing);
