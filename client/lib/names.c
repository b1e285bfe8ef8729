#include "client/lib/names.h"

#include "client/lib/resource_limits.h"
#include "client/lib/shared_memory.h"
#include "common/string_table.h"
#include "common/utf8.h"
#include "proto/profd.pb-c.h"

#include <pthread.h>

enum {
    MAX_NAMES = 1000000,
    BUCKET_COUNT = 1 << 18,
    FIRST_ENTRY_OFFSET = (NAME_OVERFLOW + 1) * NAME_ALIGNMENT,
};

struct name_memory {
    uint32_t buckets[BUCKET_COUNT];
    alignas(NAME_ALIGNMENT) char entries[];
};

/* Lookups take no lock: an entry is whole before a bucket points at it, and never changes. */
static struct {
    pthread_mutex_t lock; /* the innermost lock */
    struct name_memory *memory;
    size_t capacity; /* 0 until it is first needed */
    uint32_t size;
    uint32_t count;
    uint64_t uncounted_overflows;
    struct region_header *copy;
    pthread_t forker; /* the thread that holds the lock through a fork; else 0 */
} table = {.lock = PTHREAD_MUTEX_INITIALIZER, .size = FIRST_ENTRY_OFFSET};

void names_lock(void)
{
    pthread_mutex_lock(&table.lock);
}

void names_unlock(void)
{
    pthread_mutex_unlock(&table.lock);
}

static void update_copy(void)
{
    struct region_header *header = table.copy;
    if (!header || LOAD_RELAXED(table.forker))
        return;
    if (table.memory) {
        memcpy((char *)header + REGION_NAMES_OFFSET + header->names_size,
               table.memory->entries + header->names_size, table.size - header->names_size);
        STORE_RELEASE(header->names_size, table.size);
    }
    if (table.uncounted_overflows > 0)
        shared_memory_count_loss(&header->losses[PROFD__LOSS_REASON__NAME_OVERFLOW],
                                 table.uncounted_overflows, 0);
    table.uncounted_overflows = 0;
}

void names_before_fork(void)
{
    names_lock();
    STORE_RELAXED(table.forker, pthread_self());
}

void names_drop_copy(void)
{
    table.copy = NULL;
}

void names_after_fork(void)
{
    STORE_RELAXED(table.forker, 0);
    update_copy();
    names_unlock();
}

size_t names_limit(size_t most)
{
    names_lock();
    table.capacity = table.capacity ? CLAMP(most, table.size, table.capacity) : most;
    size_t capacity = table.capacity;
    names_unlock();
    return capacity;
}

void names_copy_to(struct region_header *header)
{
    names_lock();
    table.copy = header;
    update_copy();
    names_unlock();
}

static struct name_entry *entry_of(struct name_memory *memory, uint32_t handle)
{
    return (struct name_entry *)(void *)(memory->entries + (size_t)handle * NAME_ALIGNMENT);
}

/* A category is an entry whose own category is 0. Returns 0 if there is no such entry. */
static uint32_t find(struct name_memory *memory, uint32_t category, struct cut_text text,
                     uint32_t bucket)
{
    uint32_t handle = LOAD_ACQUIRE(memory->buckets[bucket]);
    while (handle) {
        const struct name_entry *entry = entry_of(memory, handle);
        if (entry->category == category && entry->size == text.size &&
            memcmp(entry->text, text.kept.data, text.kept.size) == 0)
            return handle;
        handle = entry->next;
    }
    return 0;
}

static uint32_t add(uint32_t category, struct cut_text text, uint32_t bucket)
{
    size_t size = sizeof(struct name_entry) + (size_t)words_for(text.size) * NAME_ALIGNMENT;
    if (table.count >= MAX_NAMES || size > table.capacity - table.size)
        return 0;
    uint32_t handle = table.size / NAME_ALIGNMENT;
    struct name_entry *entry = entry_of(table.memory, handle);
    *entry = (struct name_entry){text.size & NAME_SIZE_MASK, category & NAME_HANDLE_MASK,
                                 table.memory->buckets[bucket] & NAME_HANDLE_MASK};
    utf8_copy_cut(entry->text, text);
    table.size += (uint32_t)size;
    table.count += category != 0;
    update_copy();
    STORE_RELEASE(table.memory->buckets[bucket], handle);
    return handle;
}

static bool map_memory(void)
{
    if (table.capacity == 0)
        table.capacity = resource_limit_for_names();
    if (!table.memory)
        STORE_RELEASE(table.memory, (struct name_memory *)map_sparsely(
                                        -1, 0, sizeof *table.memory + table.capacity));
    return table.memory != NULL;
}

static uint32_t intern(uint32_t category, const char *string)
{
    struct cut_text text = utf8_cut_string(string, MAX_STRING_SIZE);
    uint32_t bucket = (text_hash(text.kept) + category) % BUCKET_COUNT;
    struct name_memory *memory = LOAD_ACQUIRE(table.memory);
    uint32_t handle = memory ? find(memory, category, text, bucket) : 0;
    if (handle)
        return handle;

    ISOLATED_SECTION(section);
    /* A fork handler that is older than ours runs inside them. */
    bool has_lock = pthread_equal(LOAD_RELAXED(table.forker), pthread_self());
    if (!has_lock)
        names_lock();
    if (map_memory())
        handle = find(table.memory, category, text, bucket);
    if (!handle && table.memory)
        handle = add(category, text, bucket);
    if (!handle) {
        table.uncounted_overflows++;
        update_copy();
    }
    if (!has_lock)
        names_unlock();
    return handle;
}

profd_name_t profd_name(const char *category, const char *name)
{
    uint32_t category_handle = intern(0, category ? category : "");
    uint32_t handle = category_handle ? intern(category_handle, name ? name : "(null)") : 0;
    return handle ? handle : NAME_OVERFLOW;
}
