/* Taking a batch apart: its strings, names, arguments and losses. */
#pragma once

#include "schema/codec/args_json.h"
#include "schema/rows/loss_reasons.h"
#include "schema/writer/packed_runs.h"

struct process_state;

struct batch_string {
    struct text text;
    uint64_t stamp; /* of the table that it was last put in, where it has this index */
    uint32_t index;
    bool is_repaired; /* then it is ours to free */
};

/* An event's arguments: a chain through `args.next` below. */
struct arg_chain {
    const Profd__Thread *message;
    uint32_t base;
    uint32_t first; /* an index into the message's arguments, plus 1 */
};

/* Scratch space for the batch being written. */
struct batch_work {
    const Profd__Batch *batch; /* NULL between batches */
    struct stream_state *stream;
    int64_t from_ts;     /* how far the stream had come before it */
    bool refuses_blocks; /* its process has the most of a session that has no room for more */
    int64_t shift;       /* from the batch's times to `ts` */
    struct batch_string *strings;
    size_t string_capacity;
    uint64_t last_stamp;
    int64_t *name_ids;
    size_t name_capacity;
    struct span_work *spans;
    size_t span_capacity;
    struct run_work runs;
    struct {
        uint32_t *next;
        size_t count;
        size_t capacity;
    } args;
    struct {
        struct point *items;
        size_t count;
        size_t capacity;
    } points;
    struct counted_loss {
        int64_t events;
        int64_t start;
        int64_t end;
    } own_losses[LOSS_REASON_COUNT]; /* those that the writer itself causes */
};

int64_t batch_name_id(struct writer *writer, uint32_t name);
void batch_add_args(struct writer *writer, struct event_list *list, struct arg_chain chain);
struct text batch_args_as_json(struct writer *writer, struct arg_chain chain);
void batch_note_own_loss(struct writer *writer, enum loss_id reason, int64_t ts);
void batch_work_free(struct batch_work *work);
