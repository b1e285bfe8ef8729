/* The one-off names of a stack's open spans. Entries lie in the order of their spans. */
#pragma once

#include "common/text.h"
#include "proto/shm/region.h"

/* Room for the largest entry. */
struct stack_text_copy {
    uint64_t words[2 * STACK_TEXT_MAX_SIZE / sizeof(uint64_t)];
    struct text category;
    struct text name;
};

/* Stores a name above that of `below`, the nearest outer name with NAME_IS_TEXT, or 0. Returns
 * its name for the stack, or NAME_OVERFLOW if there is no room. */
uint32_t stack_text_push(struct stack_text *stack, uint32_t below, struct text category,
                         struct text name);

/* Safe while another thread pushes, and whatever the memory holds. */
bool stack_text_read(const struct stack_text *stack, uint32_t name, struct stack_text_copy *copy);
