/* Names for a place in a program or library, from the file as it is on this host now. */
#pragma once

#include "common/buffer.h"

/* A place has one for its function, and before that one for each function inlined there. */
struct symbol {
    const char *name; /* as the linker has it, where that is known */
    const char *file; /* NULL without debugging information */
    int line;
};

typedef void symbol_visitor(void *context, const struct symbol *symbol);

struct symbol_file {
    struct buffer path;
    struct buffer build_id;
    struct Dwfl *session;
    struct Dwfl_Module *module; /* NULL if the file is of no use */
};

/* Keeps the latest files open, as one can take a second to read. Start it zeroed. */
struct symbols {
    struct symbol_file files[32];
    size_t opened_count;
};

/* NULL unless the file is the build that elf_identify called `build_id`. Good until the next call.
 */
struct Dwfl_Module *symbols_module(struct symbols *symbols, const char *path, const char *build_id);

/* Visits nothing unless the file is that build, and has a name for the place. */
void symbols_visit(struct symbols *symbols, const char *path, const char *build_id, uint64_t offset,
                   symbol_visitor *visit, void *context);

void symbols_close(struct symbols *symbols);

/* Appends it as it was in the source, if the host has a C++ library to tell. */
void symbol_append_name(struct buffer *text, const char *name);
