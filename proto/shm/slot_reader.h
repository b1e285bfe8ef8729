/* Turns one slot's records into Thread messages: pairs begins with ends, attaches arguments. */
#pragma once

#include "proto/shm/batch_builder.h"
#include "proto/shm/ring_cursor.h"

/* What the slots of one batch share. */
struct drain {
    struct batch_builder *builder;
    struct region_state *state; /* the spare copy */
    struct tick_scale scale;
    uint64_t published;
    uint32_t epoch;
    uint32_t ring_words;
};

struct slot_cursor *slot_current_cursor(struct slot *slot, uint64_t published);

/* Positions outside the ring give a cursor with nothing pending. */
struct ring_cursor slot_unread_records(struct slot *slot, const struct drain *drain);

bool slot_has_news(struct slot *slot, const struct drain *drain);

/* Adds what came before the cut. False if the batch filled up first. */
bool slot_read(struct slot *slot, struct drain *drain);

/* Reports what the counters gained over `reported`, and brings that up to date. */
void drain_report_losses(struct drain *drain, struct loss_counter *counters, uint64_t *reported);
