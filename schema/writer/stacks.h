/* Stack samples and dumps. stack_event.h says how they are stored. */
#pragma once

#include "schema/codec/stack_event.h"
#include "schema/writer/batch.h"

struct stack_state {
    struct event_list open; /* the runs that go on; an ended one stays for a while, unflagged */
    struct hash_map by_tid; /* the index of each thread's */
    int64_t gap_ts;         /* since when missed batches have left runs unknown; else 0 */
    int64_t closed_ts;      /* all runs were last ended here, so none starts earlier */
    int64_t read_ts;        /* when its threads were last read */
    bool has_changed;
};

void stacks_add(struct writer *writer, struct process_state *process, const Profd__Stacks *stacks);

/* Nothing is known of the process's threads from `ts` on. */
void stacks_close(struct writer *writer, struct process_state *process, int64_t ts);

/* The same, as some of its batches are missing. */
void stacks_note_gap(struct writer *writer, struct process_state *process, int64_t ts);

void stacks_store(struct writer *writer, struct process_state *process);
void stacks_reindex(struct writer *writer, struct stack_state *stacks);
void stacks_free(struct stack_state *stacks);

/* ---- stack_outline.c ---- */

/* Adds what the outline keeps of the samples to `kept`. */
void stacks_summarise(struct writer *writer, const struct event_list *samples,
                      struct event_list *kept);
