#include "client/collectors/torch/blocks.h"

#include "client/collectors/torch/collector.h"
#include "client/include/profd_python.h"
#include "common/hash_map.h"

#include <pthread.h>

static bool is_noting;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct hash_map live;

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void release_lock(void)
{
    pthread_mutex_unlock(&lock);
}

static void forget_parents_blocks(void)
{
    hash_map_free(&live);
    release_lock();
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    pthread_atfork(take_lock, release_lock, forget_parents_blocks);
}

void profd_torch_note_memory(bool is_on)
{
    STORE_RELAXED(is_noting, is_on);
}

bool blocks_are_noted(void)
{
    return LOAD_RELAXED(is_noting);
}

void blocks_note_alloc(const char *pool, const void *address, size_t size)
{
    if (!blocks_are_noted() || !address)
        return;
    take_lock();
    bool is_kept = hash_map_put(&live, MAP_KEY((uintptr_t)address, 0)) != NULL;
    release_lock();
    if (is_kept)
        profd_alloc(pool, address, size);
    else
        profd_collector_bad_value();
}

void blocks_note_free(const char *pool, const void *address)
{
    take_lock();
    size_t count = live.count;
    hash_map_remove(&live, MAP_KEY((uintptr_t)address, 0));
    bool was_noted = live.count < count;
    release_lock();
    if (was_noted)
        profd_free(pool, address);
}
