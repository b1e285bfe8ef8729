/* Allocations of CUDA tensors, from the caching allocator's trace. */
#include "client/collectors/torch/blocks.h"
#include "client/collectors/torch/library.h"
#include "client/include/profd_python.h"

#include <stdio.h>

#define PLUGGABLE "5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator"
#define ATTACH "_ZN" PLUGGABLE "27attachAllocatorTraceTrackerESt8functionIFvRKN3c10"

enum {
    MOST_METHODS = 256,
    WORDS_BEFORE_METHODS = 2,
    ALIGNMENT = 16,
};

enum action {
    ACTION_ALLOC,
    ACTION_FREE_REQUESTED,
};

/* The start of a TraceEntry. */
struct entry {
    int32_t action;
    int8_t device;
    const void *address;
    const void *context[2];
    const void *stream;
    uint64_t size;
};

/* A std::function of libstdc++ that holds nothing but its code. */
struct tracker {
    void *held[2];
    bool (*manage)(void **destination, const void *source, int operation);
    void (*invoke)(const void *held, const struct entry *entry);
};

struct allocator {
    void (*const *methods)(struct allocator *allocator, struct tracker *tracker);
};

/* An allocation of the self-test's own would make a context on a GPU, so the job's are checked. */
static bool is_plausible(const struct entry *entry)
{
    const uint64_t most_bytes = UINT64_C(1) << 42;
    return entry->device >= 0 && entry->address && (uintptr_t)entry->address % ALIGNMENT == 0 &&
           entry->size > 0 && entry->size < most_bytes;
}

static void note(const void *held, const struct entry *entry)
{
    (void)held;
    static bool has_failed;
    if ((entry->action != ACTION_ALLOC && entry->action != ACTION_FREE_REQUESTED) ||
        LOAD_RELAXED(has_failed))
        return;
    if (entry->action == ACTION_ALLOC && !is_plausible(entry)) {
        STORE_RELAXED(has_failed, true);
        profd_collector_set_property("missing_cuda_memory",
                                     "PyTorch's allocations on the GPU: this PyTorch reports them "
                                     "in a form that profd does not know; upgrade profd");
        return;
    }
    char pool[32];
    snprintf(pool, sizeof pool, "torch cuda:%d", entry->device);
    if (entry->action == ACTION_ALLOC)
        blocks_note_alloc(pool, entry->address, entry->size);
    else
        blocks_note_free(pool, entry->address);
}

/* There is nothing to copy or destroy, and no type to tell. */
static bool manage(void **destination, const void *source, int operation)
{
    (void)source;
    (void)operation;
    *destination = NULL;
    return false;
}

/* The place of the method differs between versions, and the native allocator exports no names. But
 * another allocator with the same interface does. -1 if it is not found once. */
static int place_of_attach(void)
{
    const char *library = "libtorch_cuda.so";
    void *attach = library_symbol_in(library, ATTACH "22CachingDeviceAllocator10TraceEntryEEE");
    if (!attach)
        attach = library_symbol_in(library, ATTACH "4cuda20CUDACachingAllocator10TraceEntryEEE");
    void *const *table = library_symbol_in(library, "_ZTVN" PLUGGABLE "E");
    void *methods[MOST_METHODS] = {0};
    if (!attach || !table)
        return -1;
    profd_torch_copy(methods, table + WORDS_BEFORE_METHODS, sizeof methods);
    int place = -1;
    for (int index = 0; index < MOST_METHODS; index++) {
        if (methods[index] == attach && place >= 0)
            return -1;
        place = methods[index] == attach ? index : place;
    }
    return place;
}

const char *profd_torch_follow_cuda_memory(void)
{
    static bool is_attached;
    if (is_attached)
        return NULL;
    struct allocator **in_use =
        library_symbol_in("libc10_cuda.so", "_ZN3c104cuda20CUDACachingAllocator9allocatorE");
    int place = place_of_attach();
    if (!in_use || !*in_use || place < 0)
        return "its CUDA allocator has other methods";
    struct tracker tracker = {.manage = manage, .invoke = note};
    (*in_use)->methods[place](*in_use, &tracker);
    is_attached = true;
    return NULL;
}
