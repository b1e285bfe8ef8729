#include "schema/session/symbols.h"

#include "common/elf_identity.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- Files ---- */

static bool is_regular_file(const char *path)
{
    struct stat status;
    return path[0] == '/' && stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

static bool read_file(void *descriptor, uint64_t offset, void *bytes, size_t size)
{
    return pread(*(int *)descriptor, bytes, size, (off_t)offset) == (ssize_t)size;
}

static bool has_identity(int descriptor, const char *wanted)
{
    AUTO_BUFFER found = {0};
    return elf_identify(read_file, &descriptor, &found) &&
           strcmp(buffer_string(&found), wanted) == 0;
}

static void close_file(struct symbol_file *file)
{
    dwfl_end(file->session);
    buffer_free(&file->path);
    buffer_free(&file->build_id);
    *file = (struct symbol_file){0};
}

/* The path is the job's word, and opening a pipe or a device could block or do harm. */
static void open_file(struct symbol_file *file, const char *path, const char *build_id)
{
    /* Unlike libdw's usual search, this one never asks a server. */
    static const Dwfl_Callbacks callbacks = {.find_debuginfo = dwfl_build_id_find_debuginfo};
    buffer_append_string(&file->path, path);
    buffer_append_string(&file->build_id, build_id);
    file->session = is_regular_file(path) ? dwfl_begin(&callbacks) : NULL;
    int descriptor = file->session ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY) : -1;
    if (descriptor < 0)
        return;
    if (has_identity(descriptor, build_id))
        file->module = dwfl_report_elf(file->session, path, path, descriptor, 0, true);
    if (!file->module)
        close(descriptor);
    dwfl_report_end(file->session, NULL, NULL);
}

Dwfl_Module *symbols_module(struct symbols *symbols, const char *path, const char *build_id)
{
    const size_t most = COUNT_OF(symbols->files);
    for (size_t index = 0; index < MIN(symbols->opened_count, most); index++) {
        struct symbol_file *file = &symbols->files[index];
        if (strcmp(path, buffer_string(&file->path)) == 0 &&
            strcmp(build_id, buffer_string(&file->build_id)) == 0)
            return file->module;
    }
    struct symbol_file *oldest = &symbols->files[symbols->opened_count++ % most];
    close_file(oldest);
    open_file(oldest, path, build_id);
    return oldest->module;
}

void symbols_close(struct symbols *symbols)
{
    for (size_t index = 0; index < COUNT_OF(symbols->files); index++)
        close_file(&symbols->files[index]);
    symbols->opened_count = 0;
}

/* ---- Places ---- */

static const char *name_of(Dwarf_Die *function)
{
    Dwarf_Attribute attribute;
    const char *linked =
        dwarf_formstring(dwarf_attr_integrate(function, DW_AT_linkage_name, &attribute));
    return linked ? linked : dwarf_diename(function);
}

static Dwarf_Word number_of(Dwarf_Die *entry, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number = 0;
    return dwarf_formudata(dwarf_attr(entry, name, &attribute), &number) == 0 ? number : 0;
}

static void move_to_call(struct symbol *symbol, Dwarf_Die *unit, Dwarf_Die *inlined)
{
    Dwarf_Files *files = NULL;
    symbol->file = dwarf_getsrcfiles(unit, &files, NULL) == 0
                       ? dwarf_filesrc(files, number_of(inlined, DW_AT_call_file), NULL, NULL)
                       : NULL;
    symbol->line = (int)number_of(inlined, DW_AT_call_line);
}

enum {
    MOST_SCOPES = 256
};

/* Fills in those below the first that have the address, and gives the number of all. libdw's own
 * search finds none, and leaks, where a function was inlined from another unit. */
static size_t find_scopes(Dwarf_Die *scopes, size_t count, Dwarf_Addr address)
{
    Dwarf_Die *child = &scopes[count];
    if (count == MOST_SCOPES || dwarf_child(&scopes[count - 1], child) != 0)
        return count;
    do {
        bool has_address = dwarf_haspc(child, address) > 0;
        if (!has_address && dwarf_tag(child) != DW_TAG_namespace)
            continue;
        size_t found = find_scopes(scopes, count + 1, address);
        if (has_address || found > count + 1)
            return found;
    } while (dwarf_siblingof(child, child) == 0);
    return count;
}

/* Leaves `symbol` at the line of the function that they were all inlined into. */
static void visit_inlined(Dwfl_Module *module, uint64_t offset, struct symbol *symbol,
                          symbol_visitor *visit, void *context)
{
    Dwarf_Addr bias = 0;
    Dwarf_Die *unit = dwfl_module_addrdie(module, offset, &bias);
    if (!unit)
        return;
    Dwarf_Die scopes[MOST_SCOPES] = {*unit};
    for (size_t index = find_scopes(scopes, 1, offset - bias) - 1;
         index > 0 && dwarf_tag(&scopes[index]) != DW_TAG_subprogram; index--) {
        if (dwarf_tag(&scopes[index]) != DW_TAG_inlined_subroutine)
            continue;
        symbol->name = name_of(&scopes[index]);
        if (symbol->name)
            visit(context, symbol);
        move_to_call(symbol, unit, &scopes[index]);
    }
}

void symbols_visit(struct symbols *symbols, const char *path, const char *build_id, uint64_t offset,
                   symbol_visitor *visit, void *context)
{
    Dwfl_Module *module = symbols_module(symbols, path, build_id);
    if (!module)
        return;
    GElf_Off within = 0;
    GElf_Sym entry;
    const char *name = dwfl_module_addrinfo(module, offset, &within, &entry, NULL, NULL, NULL);
    /* In a stripped file the nearest symbol is often some other function's. */
    if (!name || within >= entry.st_size)
        return;
    struct symbol symbol = {0};
    Dwfl_Line *line = dwfl_module_getsrc(module, offset);
    if (line)
        symbol.file = dwfl_lineinfo(line, NULL, &symbol.line, NULL, NULL, NULL);
    visit_inlined(module, offset, &symbol, visit, context);
    symbol.name = name;
    visit(context, &symbol);
}

void symbol_append_name(struct buffer *text, const char *name)
{
    /* What follows is the symbol's version. */
    AUTO_FREE char *bare = strndup(name, strcspn(name, "@"));
    text->failed |= !bare;
    if (!bare)
        return;
    void *library =
        starts_with(bare, "_Z") ? dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NODELETE) : NULL;
    char *(*demangle)(const char *, char *, size_t *, int *) =
        library ? dlsym(library, "__cxa_demangle") : NULL;
    int status = 0;
    AUTO_FREE char *demangled = demangle ? demangle(bare, NULL, NULL, &status) : NULL;
    buffer_append_string(text, demangled ? demangled : bare);
    if (library)
        dlclose(library);
}
