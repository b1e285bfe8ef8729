/* Turns the dumps of MXNet's engine into batches that keep the protocol's rules. */
#pragma once

#include "client/formats/mxnet/engine_dump.h"
#include "common/hash_map.h"
#include "proto/shm/batch_builder.h"

/* Set the first three members, and call the init. */
struct engine_batches {
    void (*send)(void *context, Profd__Batch *batch);
    void *context;
    int64_t start; /* of the stream */
    struct batch_builder *builder;
    struct hash_map busy_until; /* by thread, the end of its last outermost span */
    uint64_t last_async_id;
    int64_t until;
    uint32_t thread; /* whose message is open */
    uint32_t depth;
    int64_t end_at_depth[MAX_SPAN_DEPTH];
};

/* False if memory ran out. */
bool engine_batches_init(struct engine_batches *batches);

/* The dump holds what ended before `until`. What it skipped becomes a loss. */
void engine_batches_send(struct engine_batches *batches, struct engine_dump *dump, int64_t until);

void engine_batches_free(struct engine_batches *batches);
