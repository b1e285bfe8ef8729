/* Allocations of CUDA tensors, from the caching allocator's trace. */
#include "client/collectors/torch/blocks.h"

#include <c10/cuda/CUDACachingAllocator.h>

#include <array>
#include <cstdio>

namespace
{

/* The entry's namespace differs between versions. */
template <typename entry_type> void note(const entry_type &entry)
{
    if (entry.action_ != entry_type::ALLOC && entry.action_ != entry_type::FREE_REQUESTED)
        return;
    std::array<char, 32> pool;
    snprintf(pool.data(), pool.size(), "torch cuda:%d", static_cast<int>(entry.device_));
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed */
    const void *address = reinterpret_cast<const void *>(entry.addr_);
    if (entry.action_ == entry_type::ALLOC)
        blocks::only().note_alloc(pool.data(), address, entry.size_);
    else
        blocks::only().note_free(pool.data(), address);
}

} // namespace

/* Call it once CUDA is initialised. False if the allocator has no trace, as cudaMallocAsync's. */
EXPORTED bool profd_torch_note_memory(bool is_on)
{
    static bool is_attached;
    blocks::only().is_on = is_on;
    try {
        if (is_on && !is_attached)
            c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker(
                [](const auto &entry) { note(entry); });
        is_attached |= is_on;
        return true;
    } catch (const std::exception &) {
        return false;
    }
}
