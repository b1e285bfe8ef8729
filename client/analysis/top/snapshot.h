/* What `top` shows of one window. It owns its text, so that the session can be closed meanwhile. */
#pragma once

#include "client/analysis/stats/facts.h"
#include "client/analysis/stats/functions.h"
#include "common/clock.h"

/* How much of a live session's end is shown, and how long a process may be quiet unremarked. */
#define TOP_WINDOW (5 * SECOND)

/* A process that has ended stays in view for this long. */
#define TOP_LINGERING MINUTE

enum {
    BUSIEST_SPANS = 10
};

/* From the least worrying to the most. */
enum process_state {
    PROCESS_ENDED,
    PROCESS_RUNNING,
    PROCESS_FAILED,
    PROCESS_ENDED_ABRUPTLY,
    PROCESS_SILENT,
    PROCESS_STUCK,
};

struct top_process {
    int64_t id;
    int64_t pid; /* NO_LABEL for none, as are `rank` and `step` */
    int64_t rank;
    int64_t step;
    int64_t step_time; /* the mean of its latest steps; 0 if none has ended */
    double gpu_share;  /* how much of the time its busiest GPU had its work; negative for no GPU */
    struct lost lost;
    enum process_state state;
    int64_t trouble_dur; /* for how long it has been silent or stuck */
    struct buffer job;
    struct buffer name;
    struct buffer span; /* the innermost that is open; empty for none */
    int64_t span_age;
    int64_t moment;           /* when it was last heard from */
    struct stack_frame frame; /* the user's function that it was in then; zeroed if not known */
    enum sample_state thread_state;
    struct short_text system_call;
};

struct top_span {
    struct buffer name;
    int64_t count;
    int64_t mean;
    int64_t self;
};

/* Zeroed memory is empty. */
struct snapshot {
    struct session_summary session;
    int64_t ts; /* the window's end */
    int64_t wall_time;
    int64_t dur;
    struct lost lost; /* by all, and by no process in particular */
    struct top_process *processes;
    size_t process_count;
    size_t process_capacity;
    size_t job_count; /* of the unrelated ones with steps, where there are several */
    struct top_span spans[BUSIEST_SPANS];
    size_t span_count;
    int64_t all_self;
    bool has_spans_by_minute;   /* where they are thinned, or only an outline is left */
    struct functions functions; /* the busiest first */
    struct frame_table frames;  /* has the texts of the processes' frames */
};

/* Losses count from `losses_from`. */
int snapshot_take(struct session *session, const struct selection *window, int64_t losses_from,
                  struct snapshot *snapshot, struct notices *notices);

void snapshot_free(struct snapshot *snapshot);

const char *process_state_name(enum process_state state);
