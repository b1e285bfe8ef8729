/* The bytes and functions of a program or library. */
#pragma once

#include "schema/session/symbols.h"

struct code_file {
    struct Dwfl_Module *module;
    struct Elf *elf;
};

/* False unless the file is here, and is that build. Good until the next use of `symbols`. */
bool code_file_open(struct code_file *file, struct symbols *symbols, const char *path,
                    const char *identity);

/* The address that the file's symbols give to this offset; 0 if it is in no segment. */
uint64_t code_file_address(const struct code_file *file, uint64_t offset);

/* The bytes from an address to the end of its segment. */
struct text code_file_bytes(const struct code_file *file, uint64_t address);

struct code_range {
    uint64_t start;
    uint64_t end;
};

/* The function around an address, or the piece of one that the compiler has set apart. It needs no
 * symbols. All 0 if it is not known. */
struct code_range code_file_function(const struct code_file *file, uint64_t address);
