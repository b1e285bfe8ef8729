/* Stack samples and dumps. stack_event.h says how they are stored. */
#pragma once

#include "schema/codec/stack_event.h"
#include "schema/writer/batch.h"

struct lasting_dumps {
    struct hash_map waits; /* by thread: when its wait got a lasting dump, or 0 if it has none */
    int64_t known_from;    /* the map has what has happened since; 0 before the first dump */
    int64_t paid_until;    /* the time at which the allowance is whole again */
};

struct stack_state {
    struct event_list open; /* the runs that go on; an ended one stays for a while, unflagged */
    struct hash_map by_tid; /* the index of each thread's */
    int64_t gap_ts;         /* since when missed batches have left runs unknown; else 0 */
    int64_t closed_ts;      /* all runs were last ended here, so none starts earlier */
    int64_t read_ts;        /* when its threads were last read */
    struct lasting_dumps lasting;
    bool has_changed;
};

/* What the names of their frames take, if all are new. */
size_t stacks_name_bytes(const Profd__Stacks *stacks);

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

/* ---- lasting_dumps.c ---- */

/* Whether the outline is to keep it. Give it each of a process's dumps in turn. */
bool lasting_dumps_admit(struct writer *writer, struct lasting_dumps *lasting,
                         const struct event *dump, struct text native, size_t stack_bytes);
