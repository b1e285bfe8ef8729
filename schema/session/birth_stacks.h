/* The stack that created a thread, in words. */
#pragma once

#include "schema/session/reader.h"

/* The first three are of the innermost frame outside the threading runtime. */
enum stack_part {
    STACK_FUNCTION, /* without a symbol, the module's name and the offset */
    STACK_MODULE,
    STACK_LOCATION,
    STACK_FRAMES, /* all of them, a line for each */
    STACK_PART_COUNT,
};

/* Valid UTF-8, and empty if it is not known. Good until the next call. */
struct text birth_stack_part(struct reader *reader, int64_t name_id, enum stack_part part);

void birth_stacks_forget(struct reader *reader);
