/* Collects one Batch in memory that is allocated once, so that building cannot fail. */
#pragma once

#include "common/string_table.h"
#include "proto/shm/region.h"
#include "proto/wire/frame.h"

/* No built batch packs to more than this. */
#define BATCH_MAX_PACKED_SIZE (3 * MIB)

enum {
    BATCH_MAX_SPANS = 48 << 10,
    BATCH_MAX_POINTS = 24 << 10,
    BATCH_MAX_ARGS = 24 << 10,
    BATCH_MAX_STRINGS = 40 << 10,
    BATCH_MAX_THREADS = 8 << 10,
    BATCH_MAX_LOSSES = 1 << 10,
    BATCH_HANDLE_CACHE_SIZE = 1 << 12,
    BATCH_KEY_CACHE_BITS = 6,
};

struct batch_builder {
    Profd__Batch batch;
    Profd__Step open_step;
    Profd__Thread *thread; /* the one that is being added to */
    const char *names;     /* the process's name entries, which may be growing */
    const uint32_t *names_size;
    struct string_table strings;
    size_t span_count;
    size_t point_count;
    size_t arg_count;
    size_t child_time_count;
    size_t given_name_bytes;

    struct {
        uint32_t handle;
        uint32_t name_plus_one;
    } handle_cache[BATCH_HANDLE_CACHE_SIZE];
    struct cached_key {
        uint64_t words[NUMBER_KEY_WORDS];
        uint32_t size;
        uint32_t string_plus_one;
    } key_cache[1 << BATCH_KEY_CACHE_BITS];
    uint32_t name_of_string[BATCH_MAX_STRINGS];

    /* The messages' columns point into these. Times are absolute until the thread is closed. */
    ProtobufCBinaryData string_data[BATCH_MAX_STRINGS];
    uint32_t name_category[BATCH_MAX_STRINGS];
    uint32_t name_text[BATCH_MAX_STRINGS];
    uint64_t span_start[BATCH_MAX_SPANS];
    uint64_t span_duration[BATCH_MAX_SPANS];
    uint32_t span_name[BATCH_MAX_SPANS];
    uint32_t span_depth[BATCH_MAX_SPANS];
    uint8_t span_flags[BATCH_MAX_SPANS];
    uint64_t child_time[BATCH_MAX_SPANS];
    uint8_t point_kind[BATCH_MAX_POINTS];
    uint64_t point_time[BATCH_MAX_POINTS];
    uint32_t point_span[BATCH_MAX_POINTS];
    uint32_t point_name[BATCH_MAX_POINTS];
    uint64_t point_id[BATCH_MAX_POINTS];
    int64_t point_value[BATCH_MAX_POINTS];
    uint32_t arg_owner[BATCH_MAX_ARGS];
    uint32_t arg_key[BATCH_MAX_ARGS];
    uint8_t arg_type[BATCH_MAX_ARGS];
    int64_t arg_value[BATCH_MAX_ARGS];
    Profd__Thread *thread_pointers[BATCH_MAX_THREADS];
    struct {
        Profd__Thread message;
        uint64_t name[2];
    } threads[BATCH_MAX_THREADS];
    Profd__Loss *loss_pointers[BATCH_MAX_LOSSES];
    Profd__Loss losses[BATCH_MAX_LOSSES];
};

struct batch_point {
    Profd__PointKind kind;
    int64_t time;
    uint32_t span_plus_one;
    uint32_t name;
    uint64_t id;
    int64_t value;
};

struct batch_builder *batch_builder_new(void);
void batch_builder_free(struct batch_builder *builder);
void batch_builder_reset(struct batch_builder *builder, const char *names,
                         const uint32_t *names_size);

/* The builder has room for a thread with a full stack and BATCH_ROOM_EVENTS more events, of which
 * one may bring new strings. Ask again after that many, or as soon as a string was added. */
enum {
    BATCH_ROOM_EVENTS = 512
};
bool batch_builder_has_room(const struct batch_builder *builder);

/* The names of a stack's spans can exceed any batch. Past this, they are left out. */
bool batch_builder_has_room_for_stack_name(const struct batch_builder *builder);

uint32_t batch_builder_string(struct batch_builder *builder, struct text text);
uint32_t batch_builder_name(struct batch_builder *builder, struct text category, struct text name);
uint32_t batch_builder_uncached_handle(struct batch_builder *builder, uint32_t handle);

void batch_builder_open_thread(struct batch_builder *builder);
void batch_builder_close_thread(struct batch_builder *builder,
                                const struct thread_identity *identity, int64_t end);
void batch_builder_add_child_time(struct batch_builder *builder, int64_t child_time);
void batch_builder_add_loss(struct batch_builder *builder, Profd__LossReason reason, int64_t start,
                            int64_t end, uint64_t events);

/* It returns an owner, as Thread.arg_owner has it. */
uint32_t batch_builder_add_point(struct batch_builder *builder, const struct batch_point *point);

/* Valid until the next reset. */
Profd__Batch *batch_builder_finish(struct batch_builder *builder);

/* Handles of names that are not empty are at least two apart. */
static inline size_t handle_cache_place(uint32_t handle)
{
    return handle / 2 % BATCH_HANDLE_CACHE_SIZE;
}

static inline uint32_t batch_builder_handle(struct batch_builder *builder, uint32_t handle)
{
    size_t place = handle_cache_place(handle);
    if (LIKELY(builder->handle_cache[place].handle == handle &&
               builder->handle_cache[place].name_plus_one))
        return builder->handle_cache[place].name_plus_one - 1;
    return batch_builder_uncached_handle(builder, handle);
}

/* Adds an open span and returns its index within the thread. */
static inline uint32_t batch_builder_add_span(struct batch_builder *builder, int64_t start,
                                              uint32_t name, uint32_t depth, uint32_t flags)
{
    size_t index = builder->span_count++;
    builder->span_start[index] = (uint64_t)start;
    builder->span_duration[index] = 0;
    builder->span_name[index] = name;
    builder->span_depth[index] = depth;
    builder->span_flags[index] = (uint8_t)(flags | PROFD__SPAN_FLAG__OPEN);
    return (uint32_t)builder->thread->n_span_start++;
}

static inline void batch_builder_end_span(struct batch_builder *builder, uint32_t index,
                                          int64_t duration)
{
    builder->thread->span_duration[index] = (uint64_t)duration;
    builder->thread->span_flags.data[index] &= (uint8_t)~PROFD__SPAN_FLAG__OPEN;
}

static inline void batch_builder_add_arg(struct batch_builder *builder, uint32_t owner,
                                         uint32_t key, Profd__ArgType type, int64_t value)
{
    size_t index = builder->arg_count++;
    builder->arg_owner[index] = owner;
    builder->arg_key[index] = key;
    builder->arg_type[index] = (uint8_t)type;
    builder->arg_value[index] = value;
    builder->thread->n_arg_owner++;
}

/* The string of a RECORD_NUMBER's key, which fills these words and has a sound size. */
static inline uint32_t batch_builder_key(struct batch_builder *builder, const uint64_t *words,
                                         uint32_t size)
{
    uint64_t first = size > 0 ? words[0] : 0;
    uint64_t second = size > sizeof first ? words[1] : 0;
    uint64_t third = size > 2 * sizeof first ? words[2] : 0;
    struct cached_key *cached =
        &builder->key_cache[(first + second + third) * 0x9e3779b97f4a7c15U >>
                            (64 - BATCH_KEY_CACHE_BITS)];
    if (UNLIKELY(cached->words[0] != first || cached->words[1] != second ||
                 cached->words[2] != third || cached->size != size || !cached->string_plus_one)) {
        *cached = (struct cached_key){{first, second, third}, size};
        cached->string_plus_one =
            batch_builder_string(builder, (struct text){(const char *)cached->words, size}) + 1;
    }
    return cached->string_plus_one - 1;
}
