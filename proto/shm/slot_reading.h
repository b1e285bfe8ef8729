/* One slot on its way into a batch: what the files that read it share. */
#pragma once

#include "proto/shm/slot_reader.h"

struct reading {
    struct drain *drain;
    struct batch_builder *builder;
    struct slot *slot;
    struct slot_cursor *cursor;
    struct ring_cursor ring;
    uint32_t carried_depth; /* spans below it were open before this batch */
    uint32_t index_at_depth[MAX_SPAN_DEPTH];
};

/* ---- slot_messages.c ---- */

/* The name of a span on a stack, which may be in the text beside that. */
uint32_t reading_stack_name(struct batch_builder *builder, const struct stack_text *text,
                            uint32_t name);

/* Unless one is open. It starts with the spans that were open already. */
void reading_open_message(struct reading *reading);

/* Of a thread that lives on. */
void reading_close_message(struct reading *reading);

void reading_end_thread(struct reading *reading, int64_t time);
void reading_adopt_thread(struct reading *reading, const struct thread_identity *identity);

/* ---- slot_records.c ---- */

/* Those before the cut. False if the batch filled up first. */
bool reading_take_records(struct reading *reading);
