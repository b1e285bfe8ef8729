/* The dumps of MXNet's engine: read as events on the monotonic clock, and then turned into batches
 * that keep the protocol's rules. */
#pragma once

#include "common/failure.h"
#include "common/hash_map.h"
#include "common/string_table.h"
#include "proto/shm/batch_builder.h"

struct engine_event {
    int64_t start;
    int64_t end;
    int64_t value; /* a counter's bits, or an async span's id */
    size_t order;
    uint32_t thread;
    uint32_t category;
    uint32_t name;
    Profd__PointKind kind; /* of a point */
};

struct engine_events {
    struct engine_event *items;
    size_t count;
    size_t capacity;
};

/* Zeroed memory is empty. Threads keep their numbers from one dump to the next. */
struct engine_dump {
    struct string_table threads;
    struct string_table strings;
    struct engine_events spans;
    struct engine_events points;
    int64_t wall_offset;
    int64_t skipped;
};

/* Replaces the events with the file's. An empty file has none. A failure keeps those before it. */
int engine_dump_read(struct engine_dump *dump, const char *path, struct failure *failure);

/* Counts the event as skipped if there is no memory for it. */
void engine_dump_add(struct engine_dump *dump, struct engine_events *list,
                     struct engine_event event);

void engine_dump_free(struct engine_dump *dump);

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
