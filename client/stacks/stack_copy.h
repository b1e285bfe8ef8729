/* Copies what unwinding needs of a blocked thread's stack. A stack also holds passwords and users'
 * data, so only addresses of code, and of places further up the stack, are kept. */
#pragma once

#include "common/buffer.h"
#include "common/descriptor.h"

#include <sys/types.h>

struct address_space {
    struct descriptor memory; /* reading it gives an error where a load would fault */
    struct buffer maps;
    struct mapping *mappings;
    size_t count;
    size_t capacity;
};

/* A pid of 0 is the caller's own process. Close it whatever the result. */
int address_space_open(struct address_space *space, pid_t pid);
void address_space_close(struct address_space *space);

/* Appends lines of native_text.h, at most `limit` bytes of them. False if it cannot be read. */
bool stack_copy(struct address_space *space, uintptr_t stack_pointer, uintptr_t instruction_pointer,
                size_t limit, struct buffer *text);
