/* Reading stack samples and dumps. */
#pragma once

#include "proto/wire/stand_ins.h"
#include "schema/codec/stack_event.h"
#include "schema/session/scan.h"

/* ---- Stacks ---- */

struct stack_frame {
    struct text function; /* these two last until the table is freed */
    struct text file;     /* empty for a frame that is no function's: see stand_ins.h */
    int64_t line;         /* 0 if it is not known */
    int64_t function_id;  /* the same for the same function and file, throughout a reader */
    bool is_users;
    bool is_generator; /* plain or asynchronous, but no coroutine */
};

struct stack {
    const struct stack_frame *frames; /* outermost first */
    size_t depth;
};

/* Zeroed memory is ready for use. */
struct frame_table {
    struct hash_map functions;
    struct stack_frame *frames;
    size_t capacity;
};

/* The frames of a stored stack. Their list is good until the next call. */
struct stack frame_table_read(struct frame_table *table, struct reader *reader, struct text stack);

void frame_table_free(struct frame_table *table);

/* The innermost frame of the user's own code; NULL if there is none. */
const struct stack_frame *stack_users_frame(struct stack stack);

/* The innermost frame; NULL if there is none. */
static inline const struct stack_frame *stack_innermost(struct stack stack)
{
    return stack.depth > 0 ? &stack.frames[stack.depth - 1] : NULL;
}

static inline bool frame_marks_collection(const struct stack_frame *frame)
{
    return frame->file.size == 0 && text_equal(frame->function, text_of(GARBAGE_COLLECTION_NAME));
}

/* "function (file:line)" */
void stack_frame_describe(struct buffer *text, const struct stack_frame *frame);

/* ---- Runs of samples, and dumps ---- */

/* Where a process has ended or fallen silent, a sample of this age still says where it was. */
#define OLDEST_LAST_SAMPLE (10 * SECOND)

/* A thread's equal samples. Each stands for one period. A dump is a run of no length. */
struct sample_run {
    int64_t process_id;
    int64_t thread_id;
    int64_t ts; /* these three are of its part that is in the window */
    int64_t dur;
    int64_t weight;  /* the time that it stands for: `dur`, unless it is a summary */
    int64_t read_ts; /* a moment at which the thread was in this run's span */
    int64_t period;
    enum sample_state state;
    bool holds_gil;
    bool grows_memory;      /* it was running, and resident memory rose at that very moment */
    bool waits_for_storage; /* in a call on a file or, without a call, for a page of memory */
    bool is_open;           /* it goes on, as far as is known */
    bool is_summary;        /* of the outline: its samples were somewhere between its ends */
    int64_t gil_holder;     /* a tid, or 0 */
    int64_t system_call_id; /* a name, or 0 */
    struct text stack;      /* for frame_table_read. Equal stacks have equal texts */
    struct text native;     /* of a dump */
    const struct event *event;
};

/* Empty for an id of 0. Good until the reader's next name. */
static inline struct text system_call_name(struct reader *reader, int64_t system_call_id)
{
    return system_call_id ? reader_name(reader, system_call_id)->text : text_of("");
}

/* Process by process, and in order of start. Only summaries overlap others of their thread. */
struct sample_walk {
    struct plan plan;
    struct span_walk walk;
};

/* The kind is EVENT_SAMPLES or EVENT_STACK_DUMP. It keeps to the selection's window and processes,
 * and to one process unless `process_id` is 0. The walk must stay where it is. */
void sample_walk_start(struct sample_walk *walk, struct reader *reader,
                       const struct selection *selection, enum event_kind kind, int64_t process_id);

/* The run's texts are good until the next call. */
bool sample_walk_next(struct sample_walk *walk, struct sample_run *run);

/* Accepts zeroed memory. */
void sample_walk_end(struct sample_walk *walk);

/* For a caller that goes through a plan of its own. */
struct sample_run sample_run_of(const struct loaded_chunk *chunk, const struct event *event,
                                struct time_range window);
