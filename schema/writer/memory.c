/* Tracks blocks by pool and address. A pool's live bytes are the sum of the blocks that are known
 * to be live, so no free can take them below zero. */
#include "schema/writer/state.h"

#include <inttypes.h>

enum {
    MAX_BLOCKS = 3 << 20, /* in one session */
    FORGOTTEN_FRACTION = 8,
    REMEMBERED_FREES = 48 << 10,
};

struct freed_block {
    struct block block;
    int64_t ts;
    int64_t span_id;
};

/* A map aligns its values to 8 bytes only. */
struct __attribute__((packed, aligned(8))) pool {
    __extension__ unsigned __int128 live_bytes;
    int64_t counter_name_id;
};

void memory_init(struct memory_state *memory)
{
    memory->blocks = HASH_MAP_OF(struct block);
    memory->freed = RECENT_MAP_OF(struct freed_block, REMEMBERED_FREES);
    memory->pools = HASH_MAP_OF(struct pool);
}

void memory_release(struct writer *writer, struct memory_state *memory)
{
    writer->live.block_count -= memory->blocks.count;
    hash_map_free(&memory->blocks);
    recent_map_free(&memory->freed);
    hash_map_free(&memory->pools);
}

void memory_hold_names(struct writer *writer, const struct process_state *process)
{
    const struct memory_state *memory = &process->memory;
    MAP_FOR_EACH (const struct pool, entry, &memory->pools) {
        references_hold_name(writer, process, (int64_t)entry.key.first);
        references_hold_name(writer, process, entry.value->counter_name_id);
    }
}

static struct pool *pool_of(struct writer *writer, struct memory_state *memory, int64_t name_id)
{
    return check_allocated(writer, hash_map_put(&memory->pools, MAP_KEY(name_id, 0)));
}

static bool remove_block(struct writer *writer, struct memory_state *memory, struct pool *pool,
                         struct map_key key, struct block *removed)
{
    const struct block *block = hash_map_get(&memory->blocks, key);
    if (!block)
        return false;
    *removed = *block;
    pool->live_bytes -= (uint64_t)block->size;
    hash_map_remove(&memory->blocks, key);
    writer->live.block_count--;
    return true;
}

/* ---- When the session has no room for another block ---- */

static struct process_state *largest_holder(struct writer *writer)
{
    AUTO_FREE struct consumer *all = NULL;
    size_t count = 0;
    size_t capacity = 0;
    LIST_FOR_EACH (struct process_state, process, &writer->live.processes) {
        if (!sql_check_memory(&writer->sql, ARRAY_RESERVE(all, capacity, count + 1)))
            return NULL;
        all[count++] = (struct consumer){
            {(uint64_t)process->share.uid, (uint64_t)process->share.id, (uint64_t)process->id},
            (int64_t)process->memory.blocks.count,
            .id = process->id};
    }
    consumers_sort(all, count);
    const struct consumer *payer = consumers_choose_payer(all, count);
    return payer ? process_find(writer, payer->id) : NULL;
}

/* From here on they are like blocks from before the recording. */
static void forget_some_blocks(struct writer *writer, struct process_state *process)
{
    struct memory_state *memory = &process->memory;
    size_t forgotten = 0;
    size_t seen = 0;
    /* They come from all over the map, as emptying one end of it would crowd the other. */
    MAP_FOR_EACH (struct block, entry, &memory->blocks) {
        struct block block;
        if (seen++ % FORGOTTEN_FRACTION == 0)
            forgotten += remove_block(writer, memory,
                                      hash_map_get(&memory->pools, MAP_KEY(entry.key.first, 0)),
                                      entry.key, &block);
    }
    process->seen.is_whole = false;
    /* The copy in the file would bring them back. */
    memory->chunks_since_checkpoint = SIZE_MAX / 2;
    process->has_changed = true;
    if (writer->work.batch)
        counts_record_loss(writer, process, LOSS_TOO_MANY_OPEN, (int64_t)forgotten);
}

static bool make_room_for_block(struct writer *writer, const struct process_state *process)
{
    struct batch_work *work = &writer->work;
    if (work->batch && work->refuses_blocks)
        return false;
    struct process_state *holder = largest_holder(writer);
    work->refuses_blocks = !holder || holder == process;
    if (!work->refuses_blocks)
        forget_some_blocks(writer, holder);
    return !work->refuses_blocks;
}

/* ---- Allocating and freeing ---- */

/* An allocation at a live address means that the free was missed. */
static bool add_block(struct writer *writer, struct process_state *process, struct pool *pool,
                      struct map_key key, struct block added)
{
    struct memory_state *memory = &process->memory;
    struct block replaced;
    remove_block(writer, memory, pool, key, &replaced);
    recent_map_remove(&memory->freed, key);
    if (writer->live.block_count >= MAX_BLOCKS && !make_room_for_block(writer, process))
        return false;
    struct block *block = check_allocated(writer, hash_map_put(&memory->blocks, key));
    if (!block)
        return false;
    *block = added;
    pool->live_bytes += (uint64_t)added.size;
    writer->live.block_count++;
    return true;
}

void memory_replay(struct writer *writer, struct process_state *process, const struct event *event)
{
    struct memory_state *memory = &process->memory;
    struct pool *pool = pool_of(writer, memory, event->name_id);
    struct map_key key = MAP_KEY(event->name_id, event->id);
    struct block block = {event->value, event->span_id};
    memory->last_ts = MAX(memory->last_ts, event->ts);
    if (pool && event->flags == ALLOCATION_ALLOC)
        add_block(writer, process, pool, key, block);
    else if (pool)
        remove_block(writer, memory, pool, key, &block);
}

static void record(struct writer *writer, const struct point *point, struct pool_name name,
                   struct pool *pool, const struct event *details)
{
    int64_t live_bytes = (int64_t)MIN(pool->live_bytes, INT64_MAX);
    struct memory_state *memory = &writer->work.stream->process->memory;
    memory->last_ts = MAX(memory->last_ts, point->ts);
    struct event *event = point->is_kept ? points_append(writer, EVENT_ALLOCATION, point) : NULL;
    if (event) {
        event->id = details->id;
        event->name_id = name.id;
        event->flags = details->flags;
        event->value = details->value;
        event->live_bytes = live_bytes;
        event->other_span_id = details->other_span_id;
        event->first_free_span_id = details->first_free_span_id;
    }
    if (details->flags > ALLOCATION_FREE)
        return;
    if (pool->counter_name_id == 0) {
        AUTO_BUFFER counter = {0};
        buffer_append(&counter, name.text.data, name.text.size);
        buffer_append_string(&counter, " live bytes");
        sql_check_memory(&writer->sql, !counter.failed);
        pool->counter_name_id = writer_name_id(writer, writer->work.stream->process,
                                               text_of("memory"), buffer_text(&counter));
    }
    struct point sample = {.ts = point->ts, .thread_id = point->thread_id};
    points_add_counter(writer, &sample, pool->counter_name_id, (double)live_bytes);
}

void memory_alloc(struct writer *writer, const struct point *point, struct pool_name name)
{
    struct process_state *process = writer->work.stream->process;
    struct pool *pool = pool_of(writer, &process->memory, name.id);
    if (!pool)
        return;
    struct map_key key = MAP_KEY(name.id, point->id);
    int64_t size = point->value < 0 ? INT64_MAX : point->value;
    const struct freed_block *freed = recent_map_get(&process->memory.freed, key);
    bool is_already_freed = point->is_unordered && freed && freed->ts > point->ts;
    if (!is_already_freed &&
        !add_block(writer, process, pool, key, (struct block){size, point->span_id})) {
        batch_note_own_loss(writer, LOSS_TOO_MANY_OPEN, point->ts);
        process->seen.is_whole = false;
    }
    record(writer, point, name, pool,
           &(struct event){.id = (int64_t)point->id, .flags = ALLOCATION_ALLOC, .value = size});
}

/* Only what the session has seen for itself is called a fault. */
static void classify_stray_free(const struct process_state *process, struct map_key key,
                                struct event *details)
{
    const struct freed_block *freed = recent_map_get(&process->memory.freed, key);
    if (freed && freed->ts > process->seen.last_gap_ts) {
        details->flags = ALLOCATION_DOUBLE_FREE;
        details->value = freed->block.size;
        details->other_span_id = freed->block.span_id;
        details->first_free_span_id = freed->span_id;
    } else {
        details->flags =
            process->seen.is_whole ? ALLOCATION_UNKNOWN_FREE : ALLOCATION_UNTRACKED_FREE;
    }
}

static void report_bad_free(struct writer *writer, const struct point *point, struct pool_name name,
                            const struct event *details)
{
    bool is_double = details->flags == ALLOCATION_DOUBLE_FREE;
    struct text pool = name.text;
    AUTO_BUFFER message = {0};
    buffer_printf(&message, "free of 0x%" PRIx64 " in pool %.*s, which %s", (uint64_t)details->id,
                  (int)pool.size, pool.data, is_double ? "was already freed" : "is not allocated");
    points_add_error(writer, point, is_double ? "double_free" : "unknown_free",
                     buffer_text(&message));
}

void memory_free(struct writer *writer, const struct point *point, struct pool_name name)
{
    struct process_state *process = writer->work.stream->process;
    struct memory_state *memory = &process->memory;
    struct pool *pool = pool_of(writer, memory, name.id);
    if (!pool)
        return;
    struct map_key key = MAP_KEY(name.id, point->id);
    struct block block = {0};
    struct event details = {.id = (int64_t)point->id, .flags = ALLOCATION_FREE};
    if (remove_block(writer, memory, pool, key, &block)) {
        details.value = block.size;
        details.other_span_id = block.span_id;
    } else if (point->is_unordered) {
        details.flags = ALLOCATION_UNTRACKED_FREE;
    } else {
        classify_stray_free(process, key, &details);
    }
    if (details.flags == ALLOCATION_FREE || details.flags == ALLOCATION_UNTRACKED_FREE) {
        struct freed_block *freed = check_allocated(writer, recent_map_put(&memory->freed, key));
        if (freed)
            *freed = (struct freed_block){block, point->ts, point->span_id};
    } else if (point->is_kept) {
        report_bad_free(writer, point, name, &details);
    }
    record(writer, point, name, pool, &details);
}

void memory_take(struct writer *writer, const struct point *point)
{
    const struct batch_work *work = &writer->work;
    struct pool_name pool = {batch_name_id(writer, point->name),
                             work->strings[work->batch->name_text[point->name]].text};
    (point->kind == PROFD__POINT_KIND__ALLOC ? memory_alloc : memory_free)(writer, point, pool);
}
