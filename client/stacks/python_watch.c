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

void python_watch_plan(struct python_watch *watch, struct python_memory *memory, bool is_backwards)
{
    watch->size = 0;
    for (size_t index = 0; index < watch->count; index++) {
        watch->ranges[index].offset = watch->size;
        watch->size += watch->ranges[index].end - watch->ranges[index].start;
        const struct watched_range *range =
            &watch->ranges[is_backwards ? watch->count - 1 - index : index];
        python_memory_plan(memory, range->start, range->end - range->start);
    }
}

static bool holds(const struct python_watch *watch, size_t index, uintptr_t address, size_t size)
{
    return index < watch->count && address >= watch->ranges[index].start &&
           address < watch->ranges[index].end && size <= watch->ranges[index].end - address;
}

const struct watched_range *python_watch_search(struct python_watch *watch, uintptr_t address,
                                                size_t size)
{
    if (!holds(watch, watch->last_found, address, size))
        watch->last_found = first_after(watch, address);
    return holds(watch, watch->last_found, address, size) ? &watch->ranges[watch->last_found]
                                                          : NULL;
}
