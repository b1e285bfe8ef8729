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

struct watch_copy {
    const char *bytes; /* NULL if there is none */
    bool is_backwards;
};

void python_watch_add(struct python_watch *watch, uintptr_t address, size_t size);

/* Adds one copy of all its ranges to the next gathering. Backwards, the last range is first. */
void python_watch_plan(struct python_watch *watch, struct python_memory *memory, bool is_backwards);

/* The range that holds all of these bytes, or NULL. */
const struct watched_range *python_watch_search(struct python_watch *watch, uintptr_t address,
                                                size_t size);

/* Where the bytes are in the copy, or NULL. Nothing may have been added since it was planned. */
static inline const char *python_watch_find(struct python_watch *watch, struct watch_copy copy,
                                            uintptr_t address, size_t size)
{
    const struct watched_range *range =
        copy.bytes ? python_watch_search(watch, address, size) : NULL;
    if (!range)
        return NULL;
    return copy.is_backwards ? copy.bytes + watch->size - range->offset - (range->end - address)
                             : copy.bytes + range->offset + (address - range->start);
}

static inline void python_watch_clear(struct python_watch *watch)
{
    watch->count = watch->size = 0;
}
