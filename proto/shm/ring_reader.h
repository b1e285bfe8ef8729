/*
 * Turns a region's rings into batches. The sender runs it on the live region, and the daemon on
 * a copy of a dead one.
 *
 * A batch is a cut through all threads at one moment, so an end, a flow's in or a free never
 * arrives before the event on another thread that it answers.
 */
#pragma once

#include "proto/shm/batch_builder.h"

struct ring_reader {
    struct region_header *header;
    struct slot **slots;
    size_t slot_count;
    const char *names; /* the header has their size */
    struct batch_builder *builder;

    /* When a batch fills up, the next one carries on towards the same cut. */
    struct {
        bool is_unfinished;
        size_t next_slot;
        struct anchor now;
        int64_t cut;
    } pass;
};

struct drained {
    Profd__Batch *batch;
    bool has_news;    /* if so it must be published before the next drain */
    bool reaches_now; /* if not, drain again */
};

struct drained ring_reader_drain(struct ring_reader *reader, struct anchor now);

/* The next batch, with nothing from the rings in it. */
Profd__Batch *ring_reader_empty_batch(struct ring_reader *reader);

/* Makes the drained batch count and frees its part of the rings. */
void ring_reader_publish(struct ring_reader *reader, uint64_t queue_head);

/* Puts every live thread in the next batch, whether or not it has done anything. */
void ring_reader_describe_all(struct ring_reader *reader);

/* Forgets all that was emitted and not read. Call it between epochs. */
void ring_reader_restart(struct ring_reader *reader, struct anchor now);
