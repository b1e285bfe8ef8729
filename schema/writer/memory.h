/* A process's blocks of memory, by pool and address. */
#pragma once

#include "schema/writer/points.h"

struct block {
    int64_t size;
    int64_t span_id;
};

struct memory_state {
    struct hash_map blocks;
    struct recent_map freed;
    struct hash_map pools;
    int64_t last_ts;       /* of the latest allocation or free */
    int64_t checkpoint_ts; /* `live_blocks` stands for those up to here; 0 if that is in doubt */
    size_t chunks_since_checkpoint;
};

struct pool_name {
    int64_t id;
    struct text text;
};

void memory_init(struct memory_state *memory);
void memory_release(struct writer *writer, struct memory_state *memory);
void memory_take(struct writer *writer, const struct point *point);
void memory_alloc(struct writer *writer, const struct point *point, struct pool_name name);
void memory_free(struct writer *writer, const struct point *point, struct pool_name name);
void memory_replay(struct writer *writer, struct process_state *process, const struct event *event);
void memory_hold_names(struct writer *writer, const struct process_state *process);

/* ---- checkpoint.c ---- */

void memory_checkpoint_if_due(struct writer *writer, struct process_state *process);
void memory_reload(struct writer *writer, struct process_state *process);

/* Makes sure that the process's allocations up to `ts` are no longer needed to know its blocks. */
void memory_cover(struct writer *writer, int64_t process_id, int64_t ts);
int64_t memory_covered_until(struct writer *writer, int64_t process_id);
