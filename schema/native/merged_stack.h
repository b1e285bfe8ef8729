/* Python's frames and C's in one form, in which equal frames have equal bytes. */
#pragma once

#include "common/string_table.h"

enum frame_kind {
    FRAME_PYTHON,
    FRAME_NATIVE,
    FRAME_GAP, /* `function` says which frames are missing here, and why */
};

/* The texts are numbers in a string table, and valid UTF-8. */
struct merged_frame {
    enum frame_kind kind;
    uint32_t function; /* without a symbol, an offset in the module */
    uint32_t module;
    uint32_t file;
    uint32_t line; /* 0 if it is not known */
};

/* Outermost first. Zeroed memory is empty. */
struct merged_stack {
    struct merged_frame *items;
    size_t count;
    size_t capacity;
    bool failed;
};

static inline void merged_stack_add(struct merged_stack *list, struct merged_frame frame)
{
    list->failed |= !ARRAY_PUSH(list->items, list->capacity, list->count, frame);
}

static inline void merged_stack_free(struct merged_stack *list)
{
    free(list->items);
    *list = (struct merged_stack){0};
}

#define AUTO_MERGED_STACK CLEANUP(merged_stack_free) struct merged_stack

/* The empty text is number 0. That is also the answer if memory runs out, which sets `failed`. */
uint32_t frame_text_number(struct string_table *texts, struct text text, bool *failed);
struct text frame_text(const struct string_table *texts, uint32_t number);

void merged_stack_add_python(struct merged_stack *stack, struct string_table *texts,
                             struct text function, struct text file, int64_t line);

/* As "function (file:line)", or for C "function (module)" and "function (module, file:line)". */
void merged_frame_describe(struct buffer *line, const struct string_table *texts,
                           struct merged_frame frame);
