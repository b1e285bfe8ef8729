#include "client/stacks/python_watch.h"

/* Copying a gap this wide costs less than another range. No unmapped page fits into it. */
enum {
    BRIDGED_GAP = 256
};

/* The first range that ends after the address. */
static size_t first_after(const struct python_watch *watch, uintptr_t address)
{
    size_t low = 0;
    size_t high = watch->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (watch->ranges[middle].end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

void python_watch_add(struct python_watch *watch, uintptr_t address, size_t size)
{
    if (!is_plausible_address(address) ||
        !ARRAY_RESERVE(watch->ranges, watch->capacity, watch->count + 1))
        return;
    struct watched_range joined = {address, address + size};
    size_t first = first_after(watch, address - BRIDGED_GAP);
    size_t after = first;
    for (; after < watch->count && watch->ranges[after].start < address + size + BRIDGED_GAP;
         after++) {
        joined.start = MIN(joined.start, watch->ranges[after].start);
        joined.end = MAX(joined.end, watch->ranges[after].end);
    }
    memmove(watch->ranges + first + 1, watch->ranges + after,
            (watch->count - after) * sizeof joined);
    watch->ranges[first] = joined;
    watch->count = watch->count + 1 - (after - first);
}

void python_watch_plan(struct python_watch *watch, struct python_memory *memory)
{
    watch->size = 0;
    for (size_t index = 0; index < watch->count; index++) {
        struct watched_range *range = &watch->ranges[index];
        range->offset = watch->size;
        watch->size += range->end - range->start;
        python_memory_plan(memory, range->start, range->end - range->start);
    }
}

ptrdiff_t python_watch_search(struct python_watch *watch, uintptr_t address, size_t size)
{
    size_t index = first_after(watch, address);
    if (index == watch->count)
        return -1;
    const struct watched_range *range = &watch->ranges[index];
    if (address < range->start || size > range->end - address)
        return -1;
    watch->last_found = index;
    return (ptrdiff_t)(range->offset + (address - range->start));
}
