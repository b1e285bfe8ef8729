/* Allocations of CPU tensors. PyTorch's own reports would take torch.profiler's place, and come
 * from one thread only. So the allocator gets a copy of its table of methods, with two replaced. */
#include "client/collectors/torch/blocks.h"
#include "client/collectors/torch/library.h"
#include "client/collectors/torch/trial.h"

#include <string.h>

/* The places of a c10::Allocator's virtual methods. */
enum {
    METHOD_ALLOCATE = 2,
    METHOD_IS_SIMPLE = 3,
    METHOD_DELETER = 4,
    MOST_METHODS = 128,
    WORDS_BEFORE_METHODS = 2,
};

typedef void deleter(void *context);

struct allocator {
    any_function *const *methods;
};

/* The start of a c10::DataPtr. */
struct block {
    void *data;
    deleter *release;
    void *context;
};

static const char pool[] = "torch cpu";

static any_function *inner_allocate;
static deleter *inner_release;

static void release(void *address)
{
    blocks_note_free(pool, address);
    inner_release(address);
}

static struct block *allocate(struct block *block, struct allocator *allocator, size_t size)
{
    call_returning_object(block, allocator, size, inner_allocate);
    if (blocks_are_noted() && block->release == inner_release) {
        block->release = release;
        blocks_note_alloc(pool, block->context, size);
    }
    return block;
}
RETURNS_OBJECT(allocate);

static deleter *give_deleter(const struct allocator *allocator)
{
    (void)allocator;
    return release;
}

static deleter *deleter_of(const struct allocator *allocator)
{
    return ((deleter * (*)(const struct allocator *))
                allocator->methods[METHOD_DELETER])(allocator);
}

/* A block of no bytes leaves nothing in any statistic. */
static bool allocates_as_expected(const void *subject)
{
    struct allocator *allocator = (struct allocator *)subject;
    struct block room[16];
    memset(room, 0xff, sizeof room);
    call_returning_object(room, allocator, 0, allocator->methods[METHOD_ALLOCATE]);
    return !room->data && !room->context && room->release == deleter_of(allocator);
}

static const char *problem_with(const struct allocator *plain, bool rehearses)
{
    const char *failure = "its allocator has other methods";
    void *is_simple = library_symbol("_ZNK3c109Allocator18is_simple_data_ptrERKNS_7DataPtrE");
    if ((void *)plain->methods[METHOD_IS_SIMPLE] != is_simple)
        return failure;
    const char *reason = rehearses ? trial_in_child(allocates_as_expected, plain, failure) : NULL;
    return reason || allocates_as_expected(plain) ? reason : failure;
}

static bool follow(struct allocator *allocator)
{
    static any_function *table[WORDS_BEFORE_METHODS + MOST_METHODS];
    any_function **methods = table + WORDS_BEFORE_METHODS;
    inner_release = deleter_of(allocator);
    if (!inner_release ||
        !profd_torch_copy(table, allocator->methods - WORDS_BEFORE_METHODS, sizeof table))
        return false;
    inner_allocate = methods[METHOD_ALLOCATE];
    methods[METHOD_ALLOCATE] = ENTRY_OF(allocate);
    methods[METHOD_DELETER] = (any_function *)give_deleter;
    STORE_RELEASE(allocator->methods, methods);
    return true;
}

const char *profd_torch_follow_cpu_memory(bool rehearses)
{
    struct allocator *(*in_use)(void) = library_symbol("_ZN3c1015GetCPUAllocatorEv");
    struct allocator *(*plain)(void) = library_symbol("_ZN3c1022GetDefaultCPUAllocatorEv");
    if (!in_use || !plain)
        return "libc10.so lacks its allocator";
    if (inner_allocate)
        return NULL;
    const char *reason = problem_with(plain(), rehearses);
    return reason || follow(in_use()) ? reason : "";
}
