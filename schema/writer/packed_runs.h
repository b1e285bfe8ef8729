/* Storing packed spans as they came. */
#pragma once

#include "schema/codec/packed_chunk.h"
#include "schema/writer/writer.h"

struct process_state;
struct thread_state;

/* Scratch space for the message being written. */
struct run_work {
    struct taken_run {
        uint32_t first_span;
        uint32_t busy; /* the time for which its top spans ran */
        int64_t first_id;
    } * runs;
    size_t run_capacity;
    struct name_stats **stats; /* by the names of the batch */
    struct span_edges *edges;
    struct span_lengths *lengths;
    uint16_t *names;      /* each that the message has, once */
    bool *has_name;       /* all false between messages */
    struct text *strings; /* the message's */
};

bool run_work_reserve(struct run_work *work, const Profd__PackedSpans *packed);
void run_work_free(struct run_work *work);

/* Takes and counts all the message's packed spans, or returns false if they need a closer look. */
bool runs_take(struct writer *writer, struct thread_state *thread, const Profd__Thread *message);

/* Then each run needs its place, in turn. This gives its spans their ids. */
void runs_place(struct writer *writer, struct thread_state *thread, const Profd__Thread *message,
                size_t run, struct packed_run place);

int64_t runs_span_id(const struct run_work *work, const Profd__Thread *message, size_t span);

/* Writes those that wait as a chunk. */
void runs_store(struct writer *writer, struct process_state *process, struct thread_state *thread);
void runs_free(struct thread_state *thread);
