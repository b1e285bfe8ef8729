#include "schema/session/birth_stacks.h"

#include "common/utf8.h"

#include <inttypes.h>

/* The cache starts over past this. */
#define STACK_CACHE_BYTES (8 * MIB)

struct described_stack {
    struct buffer parts[STACK_PART_COUNT];
};

struct describing {
    struct described_stack stack;
    struct symbols *symbols;
    const char *path;
    uint64_t offset;
    bool has_symbol;
    bool is_settled; /* a frame outside the runtime was found */
};

/* A wheel's copy of a library has a hash after its name. A runtime may also be linked statically,
 * and that of C++ is largely templates. */
static bool is_runtime(const char *path, const struct symbol *symbol)
{
    static const char *const modules[] = {
        "libgomp",  "libomp.",     "libomp-",      "libiomp5",  "libtbb", "libc.so",
        "libc-2.",  "libpthread.", "libpthread-",  "libstdc++", "libc++", "libboost_thread",
        "libasan.", "libtsan.",    "libclang_rt.", NULL};
    static const char *const functions[] = {
        "GOMP_", "gomp_", "__kmp",  "pthread_create", "__interceptor_", "___interceptor_",
        "_ZSt",  "_ZNSt", "_ZNKSt", "_ZN9__gnu_cxx",  "_ZN3std",        NULL};
    return starts_with_any(basename(path), modules) ||
           (symbol->name && starts_with_any(symbol->name, functions)) ||
           (symbol->file && strstr(symbol->file, "/include/c++/"));
}

static void append_place(struct buffer *text, const struct describing *describing)
{
    buffer_printf(text, "%s%s0x%" PRIx64, basename(describing->path),
                  describing->path[0] ? "+" : "", describing->offset);
}

static void put_down_to(struct describing *describing, const struct symbol *symbol)
{
    struct buffer *parts = describing->stack.parts;
    for (enum stack_part part = STACK_FUNCTION; part <= STACK_LOCATION; part++)
        buffer_clear(&parts[part]);
    if (symbol->name)
        symbol_append_name(&parts[STACK_FUNCTION], symbol->name);
    else
        append_place(&parts[STACK_FUNCTION], describing);
    buffer_append_string(&parts[STACK_MODULE], describing->path);
    if (symbol->file)
        buffer_printf(&parts[STACK_LOCATION], "%s:%d", symbol->file, symbol->line);
}

/* A stack that is all runtime, as when one worker starts the next, goes to its first frame. */
static void add_frame(void *context, const struct symbol *symbol)
{
    struct describing *describing = context;
    struct buffer *frames = &describing->stack.parts[STACK_FRAMES];
    bool is_outside = !is_runtime(describing->path, symbol);
    if (frames->size == 0 || (is_outside && !describing->is_settled))
        put_down_to(describing, symbol);
    describing->is_settled |= is_outside;
    describing->has_symbol = true;
    buffer_append_string(frames, frames->size > 0 ? "\n" : "");
    append_place(frames, describing);
    if (symbol->name) {
        buffer_append_byte(frames, ' ');
        symbol_append_name(frames, symbol->name);
    }
    if (symbol->file)
        buffer_printf(frames, " at %s:%d", symbol->file, symbol->line);
}

static void add_line(struct describing *describing, char *line)
{
    char *build_id = NULL;
    describing->offset = strtoull(line, &build_id, 16);
    char *space = build_id > line && *build_id == ' ' ? strchr(++build_id, ' ') : NULL;
    if (!space)
        return;
    *space = '\0';
    describing->path = space + 1;
    describing->has_symbol = false;
    symbols_visit(describing->symbols, describing->path, build_id, describing->offset, add_frame,
                  describing);
    if (!describing->has_symbol)
        add_frame(describing, &(struct symbol){0});
}

/* The frames below the one that matters are in more files, which are read only if asked for. */
static struct described_stack describe(struct reader *reader, struct text stored, bool is_whole)
{
    struct describing describing = {.symbols = &reader->symbols};
    AUTO_FREE char *lines = strndup(stored.data, stored.size);
    sql_check_memory(&reader->sql, lines);
    for (char *line = lines, *end = NULL; line && (end = strchr(line, '\n')); line = end + 1) {
        *end = '\0';
        if (is_whole || !describing.is_settled)
            add_line(&describing, line);
    }
    struct described_stack repaired = {0};
    for (size_t part = 0; part < STACK_PART_COUNT; part++) {
        struct buffer *raw = &describing.stack.parts[part];
        utf8_append_repaired(&repaired.parts[part], buffer_text(raw));
        sql_check_memory(&reader->sql, !raw->failed && !repaired.parts[part].failed);
        reader->stack_bytes += repaired.parts[part].capacity + sizeof *raw;
        buffer_free(raw);
    }
    return repaired;
}

struct text birth_stack_part(struct reader *reader, int64_t name_id, enum stack_part part)
{
    bool is_whole = part == STACK_FRAMES;
    struct described_stack *stack = hash_map_get(&reader->stacks, MAP_KEY(name_id, is_whole));
    if (stack)
        return buffer_text(&stack->parts[part]);
    if (reader->stacks.count == 0 || reader->stack_bytes > STACK_CACHE_BYTES)
        birth_stacks_forget(reader);
    stack = hash_map_put(&reader->stacks, MAP_KEY(name_id, is_whole));
    if (!sql_check_memory(&reader->sql, stack))
        return text_of("");
    *stack = describe(reader, reader_name(reader, name_id)->text, is_whole);
    return buffer_text(&stack->parts[part]);
}

void birth_stacks_forget(struct reader *reader)
{
    MAP_FOR_EACH (struct described_stack, stack, &reader->stacks) {
        for (size_t part = 0; part < STACK_PART_COUNT; part++)
            buffer_free(&stack.value->parts[part]);
    }
    hash_map_free(&reader->stacks);
    reader->stacks = HASH_MAP_OF(struct described_stack);
    reader->stack_bytes = 0;
}
