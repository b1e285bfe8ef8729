#include "proto/shm/stack_text.h"

#include "common/utf8.h"

/* The entry's size in words, or 0 if there is no whole entry at `offset`. */
static uint32_t measure(const struct stack_text *stack, uint32_t offset, uint32_t sizes[2])
{
    if (offset >= STACK_TEXT_WORDS)
        return 0;
    uint64_t header = LOAD_RELAXED(stack->words[offset]);
    sizes[0] = (uint32_t)header;
    sizes[1] = (uint32_t)(header >> 32);
    if (sizes[0] > STACK_TEXT_MAX_SIZE || sizes[1] > STACK_TEXT_MAX_SIZE)
        return 0;
    uint32_t words = 1 + words_for(sizes[0] + sizes[1]);
    return offset + words <= STACK_TEXT_WORDS ? words : 0;
}

uint32_t stack_text_push(struct stack_text *stack, uint32_t below, struct text category,
                         struct text name)
{
    uint32_t offset = below & ~NAME_IS_TEXT;
    uint32_t sizes[2];
    if (below)
        offset += measure(stack, offset, sizes);
    struct cut_text first = utf8_cut(category, STACK_TEXT_MAX_SIZE);
    struct cut_text second = utf8_cut(name, STACK_TEXT_MAX_SIZE);
    uint32_t words = words_for(first.size + second.size);
    if (offset + 1 + words > STACK_TEXT_WORDS)
        return NAME_OVERFLOW;

    struct stack_text_copy copy;
    copy.words[words ? words - 1 : 0] = 0;
    utf8_copy_cut((char *)copy.words, first);
    utf8_copy_cut((char *)copy.words + first.size, second);
    STORE_RELAXED(stack->words[offset], first.size | (uint64_t)second.size << 32);
    for (uint32_t index = 0; index < words; index++)
        STORE_RELAXED(stack->words[offset + 1 + index], copy.words[index]);
    return NAME_IS_TEXT | offset;
}

bool stack_text_read(const struct stack_text *stack, uint32_t name, struct stack_text_copy *copy)
{
    uint32_t offset = name & ~NAME_IS_TEXT;
    uint32_t sizes[2];
    uint32_t words = measure(stack, offset, sizes);
    if (words == 0)
        return false;
    for (uint32_t index = 1; index < words; index++)
        copy->words[index - 1] = LOAD_RELAXED(stack->words[offset + index]);
    copy->category = (struct text){(char *)copy->words, sizes[0]};
    copy->name = (struct text){(char *)copy->words + sizes[0], sizes[1]};
    return true;
}
