/* The ranges of memory where a walk went lately, so that one gathering can hold all of the next.
 * Zeroed memory is an empty watch. */
#pragma once

#include "client/stacks/python_memory.h"

struct watched_range {
    uintptr_t start;
    uintptr_t end;
    size_t offset; /* in a copy */
};

struct python_watch {
    struct watched_range *ranges; /* sorted, and apart */
    size_t count;
    size_t capacity;
    size_t size;       /* of a copy, once it is planned */
    size_t last_found; /* the next is likely in the same range */
};

void python_watch_add(struct python_watch *watch, uintptr_t address, size_t size);

/* Adds one copy of all its ranges to the next gathering. */
void python_watch_plan(struct python_watch *watch, struct python_memory *memory);

/* Where the range is in a copy, or -1. Nothing may have been added since the copy was planned. */
ptrdiff_t python_watch_search(struct python_watch *watch, uintptr_t address, size_t size);

static inline ptrdiff_t python_watch_find(struct python_watch *watch, uintptr_t address,
                                          size_t size)
{
    if (watch->last_found < watch->count) {
        const struct watched_range *range = &watch->ranges[watch->last_found];
        if (address >= range->start && address < range->end && size <= range->end - address)
            return (ptrdiff_t)(range->offset + (address - range->start));
    }
    return python_watch_search(watch, address, size);
}

static inline void python_watch_clear(struct python_watch *watch)
{
    watch->count = watch->size = 0;
}
