/* A dump's C frames and Python frames as one stack. Each call of the interpreter's loop gives way
 * to the Python frames that it runs, and the interpreter's plumbing is left out. */
#pragma once

#include "common/hash_map.h"
#include "schema/native/merged_stack.h"
#include "schema/session/samples.h"

#include <sys/types.h>

/* Start it with the first two members. It remembers the places that it has named. */
struct stack_merger {
    struct symbols *symbols;
    struct string_table *texts;
    struct hash_map places;
    struct merged_stack named;
};

/* Empties `merged`, and puts in the frames of a stored stack. */
void stack_merger_start(struct stack_merger *merger, struct stack python,
                        struct merged_stack *merged);

/* Replaces Python's frames in `stack` with the merged ones. A file that is not found here is looked
 * for as process `pid` sees it, which may be in a container. */
void stack_merge(struct stack_merger *merger, struct text native, pid_t pid,
                 struct merged_stack *stack);

void stack_merger_free(struct stack_merger *merger);
