/* Stack samples as nested slices: one for each frame for as long as it stays the same, and under
 * the innermost one for the thread's state. */
#pragma once

#include "schema/session/samples.h"

/* What must stay the same, along with all above it. It is compared as bytes, and has no padding. */
struct stack_row {
    int64_t function_id;
    int64_t line;
    int64_t state; /* 0 for a frame, as are the next two */
    int64_t system_call_id;
    int64_t gil_holder;
};

struct stack_slice {
    int64_t process_id;
    int64_t thread_id;
    int64_t start;
    int64_t end;
    size_t depth; /* 0 for the outermost */
    struct stack_row row;
    struct text function;
    struct text file;
};

/* False stops the walk. */
typedef bool stack_slice_visitor(void *context, const struct stack_slice *slice);

/* Visits them process by process, in order of start, and each before those under it. Gives the
 * number of samples that have no slice, as the outline has only their sums. */
int64_t stack_slices_visit(struct reader *reader, const struct plan *samples,
                           stack_slice_visitor *visit, void *context);
