// Stands in for PyTorch's CUDA allocator, with the layout that PyTorch's own headers give.
#include <c10/cuda/CUDACachingAllocator.h>

#include <array>
#include <cstring>

namespace
{

using namespace c10::cuda::CUDACachingAllocator;

AllocatorTraceTracker attached;

void attach(void * /*allocator*/, AllocatorTraceTracker tracker)
{
    attached = std::move(tracker);
}

std::array<decltype(&attach), 256> methods;
const void *stand_in = methods.data();
CUDAAllocator *real;

} // namespace

// Its only method is the one that attaches a tracker.
extern "C" void replace_allocator()
{
    auto method = &CUDAAllocator::attachAllocatorTraceTracker;
    size_t offset = 0;
    memcpy(&offset, &method, sizeof offset);
    methods.at(offset / sizeof(void *)) = attach;
    real = allocator.exchange(reinterpret_cast<CUDAAllocator *>(&stand_in));
}

extern "C" void restore_allocator()
{
    allocator = real;
}

// The constructor of an entry differs between versions.
extern "C" void trace(char action, int device, size_t address, size_t size)
{
    alignas(TraceEntry) std::array<char, sizeof(TraceEntry)> room{};
    auto &entry = *reinterpret_cast<TraceEntry *>(room.data());
    entry.action_ = action == 'a'   ? TraceEntry::ALLOC
                    : action == 'f' ? TraceEntry::FREE_REQUESTED
                                    : TraceEntry::SEGMENT_ALLOC;
    entry.device_ = static_cast<c10::DeviceIndex>(device);
    entry.addr_ = address;
    entry.size_ = size;
    AllocatorTraceTracker copy = attached;
    copy(entry);
}
