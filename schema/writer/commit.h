/* Transactions, and the counts of events that they store or lose. */
#pragma once

#include "schema/writer/streams.h"

/* Readers of a live file hold no lock that a commit needs; anything longer is someone writing. */
#define WRITER_PATIENCE_MS 200

struct transaction {
    bool is_open;
    bool must_recover; /* the state could not be reloaded after a failed commit */
    int64_t began_ts;
    int64_t from_ts; /* how far the least advanced of its streams had come */
    /* What failed commits have lost. It is owed until it is on record. */
    struct {
        bool is_due;
        bool is_noted; /* in part, by a row that the whole will replace */
        enum loss_id reason;
        int64_t events;
        int64_t start;
        int64_t end;
    } owed;
};

void writer_begin(struct writer *writer);

/* Ends the transaction, keeping nothing of it, and clears the error. */
void writer_undo(struct writer *writer);

void writer_record_loss(struct writer *writer, const struct process_state *process,
                        enum loss_id reason, int64_t start, int64_t end, int64_t events);

/* ---- event_counts.c ---- */

struct event_counts {
    struct writer_totals committed;
    struct writer_totals uncommitted; /* what a failed commit would lose */
    struct hash_map by_stream;
};

void counts_init(struct writer *writer);
void counts_resume(struct writer *writer);
void counts_carry_over_as_lost(struct writer *fresh, struct writer *old);
void counts_settle(struct writer *writer, bool was_committed);

/* Puts what has been added to the uncommitted totals since `before` down to the stream. */
void counts_add(struct writer *writer, const struct stream_source *source,
                struct writer_totals before);

/* A loss that the batch being written causes to another process, as of now. */
void counts_record_loss(struct writer *writer, const struct process_state *process,
                        enum loss_id reason, int64_t events);
