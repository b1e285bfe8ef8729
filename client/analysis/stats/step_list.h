/* Steps in memory, for a pass over many events. As for reader_find_step, a step holds its start and
 * not its end. What a loop does between two steps, such as loading, counts for the later one. */
#pragma once

#include "common/buffer.h"
#include "schema/session/selection.h"

/* Zeroed memory is empty. */
struct step_list {
    struct time_range *steps; /* in order of time */
    size_t count;
    size_t capacity;
    size_t last_found;
};

/* False if memory ran out. */
static inline bool step_list_add(struct step_list *list, int64_t from, int64_t to)
{
    return ARRAY_PUSH(list->steps, list->capacity, list->count, (struct time_range){from, to});
}

/* The place of the step in or before which `ts` lies; `count` if it is after all. */
static inline size_t step_list_find(struct step_list *list, int64_t ts)
{
    size_t low = list->last_found;
    if (LIKELY(low < list->count && ts >= list->steps[low].from && ts < list->steps[low].to))
        return low;
    low = 0;
    for (size_t high = list->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (list->steps[middle].to <= ts)
            low = middle + 1;
        else
            high = middle;
    }
    return list->last_found = low;
}
