/* Allocations of CPU tensors. PyTorch's own reports would take torch.profiler's place, and come
 * from one thread only, so this stands in front of the allocator. */
#include "client/collectors/torch/blocks.h"

#include <c10/core/CPUAllocator.h>

namespace
{

constexpr const char *pool = "torch cpu";

c10::Allocator *inner;

void release(void *address)
{
    blocks::only().note_free(pool, address);
    inner->raw_deleter()(address);
}

struct noting_allocator final : c10::Allocator {
    c10::DataPtr allocate(size_t size) override
    {
        c10::DataPtr block = inner->allocate(size);
        if (blocks::only().is_on && block.compare_exchange_deleter(inner->raw_deleter(), release))
            blocks::only().note_alloc(pool, block.get_context(), size);
        return block;
    }

    c10::DeleterFnPtr raw_deleter() const override
    {
        return release;
    }

    void copy_data(void *destination, const void *source, size_t size) const override
    {
        inner->copy_data(destination, source, size);
    }
};

} // namespace

/* False if the job has an allocator of its own that cannot be stood in front of. */
EXPORTED bool profd_torch_note_memory(bool is_on)
{
    if (!inner && is_on && c10::GetCPUAllocator()->raw_deleter()) {
        inner = c10::GetCPUAllocator();
        static noting_allocator *const lasting = new noting_allocator;
        c10::SetCPUAllocator(lasting);
    }
    blocks::only().is_on = is_on;
    return !is_on || (inner && c10::GetCPUAllocator()->raw_deleter() == release);
}
