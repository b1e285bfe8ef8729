/* Collects one Batch in memory that is allocated once, so that building cannot fail. */
#pragma once

#include "common/string_table.h"
#include "proto/shm/region.h"
#include "proto/shm/span_packer.h"

#include <endian.h>

/* No built batch packs to more than this. */
#define BATCH_MAX_PACKED_SIZE (3 * MIB)

enum {
    BATCH_MAX_SPANS = 48 << 10,
    BATCH_MAX_POINTS = 36 << 10,
    BATCH_MAX_ARGS = 48 << 10,
    BATCH_MAX_STRINGS = 40 << 10,
    BATCH_MAX_THREADS = 8 << 10,
    BATCH_MAX_LOSSES = 1 << 10,
    BATCH_HANDLE_CACHE_SIZE = 1 << 12,
    BATCH_KEY_CACHE_BITS = 6,
    BATCH_PAIR_CACHE_BITS = 10,
    BATCH_PAIR_CACHE_WORDS = 8 << 10,
    BATCH_PACKED_WORDS = PACKED_ARGS_IN_BATCH / 8, /* each takes a byte at least */
};

struct batch_builder {
    Profd__Batch batch;
    Profd__Step open_step;
    Profd__Thread *thread; /* the one that is being added to */
    const char *names;     /* the process's name entries, which may be growing */
    const uint32_t *names_size;
    bool packs_spans;             /* for its user to set; a daemon before version 2 refuses them */
    struct string_table interned; /* most of the batch's strings */
    size_t string_bytes;
    size_t span_count; /* this and `arg_count` are of those that are not packed */
    size_t point_count;
    size_t arg_count;
    size_t child_time_count;
    size_t given_name_bytes;
    size_t packed_span_count;
    size_t packed_words;
    size_t pair_word_count;
    uint32_t last_category; /* a handle, and its string */
    uint32_t last_category_string;

    struct cached_handle {
        uint32_t handle;
        uint32_t name_plus_one;
    } handle_cache[BATCH_HANDLE_CACHE_SIZE];
    struct cached_key {
        uint64_t words[NUMBER_KEY_WORDS];
        uint32_t size;
        uint32_t string_plus_one;
    } key_cache[1 << BATCH_KEY_CACHE_BITS];
    struct cached_pair {
        uint32_t sizes; /* of the key, above that of both; 0 if unused */
        uint32_t first_word;
        uint32_t key;
        uint32_t value;
    } pair_cache[1 << BATCH_PAIR_CACHE_BITS];
    uint64_t pair_words[BATCH_PAIR_CACHE_WORDS];
    uint32_t string_of_interned[BATCH_MAX_STRINGS];
    uint32_t name_of_string[BATCH_MAX_STRINGS];
    struct span_packer packer;
    uint64_t packed[BATCH_PACKED_WORDS];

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

/* The builder has room for a thread with a full stack and BATCH_ROOM_EVENTS more events. Ask
 * again after that many, or before a name once they have brought so many bytes of strings. */
enum {
    BATCH_ROOM_EVENTS = 512,
    BATCH_ROOM_STRING_BYTES = 8 << 10,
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

/* For a caller that keeps the counts itself. */
static inline void batch_builder_put_arg(struct batch_builder *builder, size_t index,
                                         uint32_t owner, uint32_t key, Profd__ArgType type,
                                         int64_t value)
{
    builder->arg_owner[index] = owner;
    builder->arg_key[index] = key;
    builder->arg_type[index] = (uint8_t)type;
    builder->arg_value[index] = value;
}

static inline void batch_builder_add_arg(struct batch_builder *builder, uint32_t owner,
                                         uint32_t key, Profd__ArgType type, int64_t value)
{
    batch_builder_put_arg(builder, builder->arg_count++, owner, key, type, value);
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

/* The last word of an argument's key and value holds whatever the ring held before. */
static inline uint64_t last_word_of_pair(const uint64_t *words, uint32_t size)
{
    size_t count = words_for(size);
    return le64toh(words[count - 1]) << (count * sizeof *words - size) * 8;
}

struct cached_pair batch_builder_uncached_pair(struct batch_builder *builder, const uint64_t *words,
                                               uint32_t key_size, uint32_t size,
                                               struct cached_pair *cached);

/* The strings of a key and a value that follow each other in these words, and have `size` bytes
 * together, which is under 64 KiB. They come again in each step, so one comparison of words usually
 * finds both. */
static inline struct cached_pair batch_builder_pair(struct batch_builder *builder,
                                                    const uint64_t *words, uint32_t key_size,
                                                    uint32_t size)
{
    if (UNLIKELY(size == 0))
        return batch_builder_uncached_pair(builder, words, key_size, size, NULL);
    size_t last = (size - 1) / sizeof *words;
    uint64_t last_word = last_word_of_pair(words, size);
    uint64_t hash = last_word ^ last_word >> 29;
    for (size_t index = 0; index < last; index++)
        hash = (hash << 21 | hash >> 43) + words[index];
    struct cached_pair *cached = &builder->pair_cache[(hash ^ hash >> 32) * 0x9e3779b97f4a7c15U >>
                                                      (64 - BATCH_PAIR_CACHE_BITS)];
    if (LIKELY(cached->sizes == (key_size << 16 | size))) {
        const uint64_t *known = builder->pair_words + cached->first_word;
        uint64_t difference = known[last] ^ last_word;
        for (size_t index = 0; index < last; index++)
            difference |= known[index] ^ words[index];
        if (LIKELY(difference == 0))
            return *cached;
    }
    return batch_builder_uncached_pair(builder, words, key_size, size, cached);
}
