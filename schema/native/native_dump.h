/* A dump's native text (proto/wire/native_text.h), taken apart. It is the job's word, and may hold
 * anything. */
#pragma once

#include "common/buffer.h"

/* A word of the stack is 0 if it was not kept, an address in the stack, or a place in a file. */
#define CODE_WORD(file, offset) ((uint64_t)1 << 63 | (uint64_t)(file) << 48 | (offset))
#define CODE_OFFSET_MASK (((uint64_t)1 << 48) - 1)

struct stack_word {
    uint64_t address;
    uint64_t value;
};

struct dumped_file {
    const char *identity;
    const char *path;
};

struct native_dump {
    char *text;
    const char *machine; /* NULL if there is no C stack */
    const char *entries; /* the numbers of that line */
    uint64_t stack_pointer;
    uint64_t instruction;
    struct stack_word *words; /* by address */
    size_t word_count;
    size_t word_capacity;
    struct dumped_file *files;
    size_t file_count;
    size_t file_capacity;
};

/* False if memory ran out. Free it either way. */
bool native_dump_parse(struct native_dump *dump, struct text text);
void native_dump_free(struct native_dump *dump);

/* The first word at or above the address; `word_count` if there is none. */
size_t native_dump_find(const struct native_dump *dump, uint64_t address);
uint64_t native_dump_word(const struct native_dump *dump, uint64_t address);

/* NULL unless the word is a place in a file. */
const struct dumped_file *native_dump_file(const struct native_dump *dump, uint64_t word);
