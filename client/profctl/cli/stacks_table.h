/* The rows of `profctl stacks`: one for each open span. In CSV and JSON each also has its thread's
 * stack, and a thread that is in no span has one row with an empty name. */
#pragma once

#include "client/analysis/analysis.h"
#include "client/profctl/cli/table.h"

struct stacks_table {
    struct table table;
    const struct thread_stacks *stacks;
    struct hash_map threads; /* by id */
    size_t span_count;
};

void stacks_table_start(struct stacks_table *rows, enum table_format format,
                        const struct thread_stacks *stacks, bool shows_hosts);

/* As a request's `take`, with the table as its context. */
void stacks_table_add_span(void *context, const struct stack_span *span);

/* Without `has_all`, only those with Python. Returns how many that left out. */
size_t stacks_table_add_other_threads(struct stacks_table *rows, bool has_all);

void stacks_table_free(struct stacks_table *rows);
