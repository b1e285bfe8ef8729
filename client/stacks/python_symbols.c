/*
 * The symbols come from the tables that the dynamic loader uses, as they lie in the process's
 * memory. A stripped build has them too, and it does not matter if the file is deleted, replaced or
 * in another container. Unlike dlsym, this never waits for the loader's lock.
 */
#include "client/stacks/python_symbols.h"

#include "common/procfs.h"

#include <elf.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>

enum {
    MAX_SEGMENTS = 32,
    MAX_DYNAMIC_ENTRIES = 256,
    MAX_BUCKET_LENGTH = 256,
    MAX_NAME_SIZE = 32,
    MAX_MAPS_SIZE = 16 << 20,
};

static const char *const names[PYTHON_SYMBOL_COUNT] = {
    [PYTHON_INITIALIZE] = "Py_Initialize",   [PYTHON_RUNTIME] = "_PyRuntime",
    [PYTHON_VERSION] = "Py_Version",         [PYTHON_NEW_REF] = "Py_NewRef",
    [PYTHON_CODE_TYPE] = "PyCode_Type",      [PYTHON_FRAME_TYPE] = "PyFrame_Type",
    [PYTHON_STRING_TYPE] = "PyUnicode_Type",
};

struct image {
    struct python_memory *memory;
    uintptr_t bias;
    uintptr_t symbols;
    uintptr_t strings;
    uintptr_t gnu_hash;
    uintptr_t old_hash;
};

static uint32_t table_entry(const struct image *image, uintptr_t table, size_t index)
{
    const char *entry =
        python_memory_peek(image->memory, table + index * sizeof(uint32_t), sizeof(uint32_t));
    return entry ? (uint32_t)int_at(entry, 0) : 0;
}

static uintptr_t address_if_named(const struct image *image, size_t index, const char *name)
{
    ElfW(Sym) symbol;
    char found[MAX_NAME_SIZE];
    size_t size = strlen(name) + 1;
    bool is_match =
        python_memory_read(image->memory, image->symbols + index * sizeof symbol, &symbol,
                           sizeof symbol) &&
        symbol.st_shndx != SHN_UNDEF &&
        python_memory_read(image->memory, image->strings + symbol.st_name, found, size) &&
        memcmp(found, name, size) == 0;
    return is_match ? image->bias + symbol.st_value : 0;
}

static uintptr_t find_by_gnu_hash(const struct image *image, const char *name)
{
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (unsigned char)*letter;
    uint32_t bucket_count = table_entry(image, image->gnu_hash, 0);
    uint32_t first_hashed = table_entry(image, image->gnu_hash, 1);
    uintptr_t buckets = image->gnu_hash + 4 * sizeof(uint32_t) +
                        table_entry(image, image->gnu_hash, 2) * sizeof(uintptr_t);
    size_t first = bucket_count ? table_entry(image, buckets, hash % bucket_count) : 0;
    if (first == 0 || first < first_hashed)
        return 0;
    for (size_t index = first; index < first + MAX_BUCKET_LENGTH; index++) {
        uint32_t link = table_entry(image, buckets, bucket_count + index - first_hashed);
        uintptr_t address = (link | 1) == (hash | 1) ? address_if_named(image, index, name) : 0;
        if (address || link & 1)
            return address;
    }
    return 0;
}

static uintptr_t find_by_old_hash(const struct image *image, const char *name)
{
    uint32_t hash = 0;
    for (const char *letter = name; *letter; letter++) {
        hash = (hash << 4) + (unsigned char)*letter;
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
    }
    size_t bucket_count = table_entry(image, image->old_hash, 0);
    size_t index = bucket_count ? table_entry(image, image->old_hash, 2 + hash % bucket_count) : 0;
    for (int step = 0; index != 0 && step < MAX_BUCKET_LENGTH; step++) {
        uintptr_t address = address_if_named(image, index, name);
        if (address)
            return address;
        index = table_entry(image, image->old_hash, 2 + bucket_count + index);
    }
    return 0;
}

/* Sets the bias, and gives the address of the dynamic section, or 0. */
static uintptr_t read_segments(struct image *image, uintptr_t start)
{
    ElfW(Ehdr) header;
    ElfW(Phdr) segments[MAX_SEGMENTS];
    if (!python_memory_read(image->memory, start, &header, sizeof header) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof *segments)
        return 0;
    size_t count = MIN(header.e_phnum, MAX_SEGMENTS);
    if (!python_memory_read(image->memory, start + header.e_phoff, segments,
                            count * sizeof *segments))
        return 0;
    uintptr_t dynamic = 0;
    for (size_t index = 0; index < count; index++) {
        if (segments[index].p_type == PT_LOAD && segments[index].p_offset == 0)
            image->bias = start - segments[index].p_vaddr;
        if (segments[index].p_type == PT_DYNAMIC)
            dynamic = segments[index].p_vaddr;
    }
    return dynamic ? image->bias + dynamic : 0;
}

static bool read_tables(struct image *image, uintptr_t start)
{
    uintptr_t dynamic = read_segments(image, start);
    for (size_t index = 0; dynamic && index < MAX_DYNAMIC_ENTRIES; index++) {
        const char *entry = python_memory_peek(image->memory, dynamic + index * sizeof(ElfW(Dyn)),
                                               sizeof(ElfW(Dyn)));
        uintptr_t tag = entry ? word_at(entry, offsetof(ElfW(Dyn), d_tag)) : DT_NULL;
        if (tag == DT_NULL)
            break;
        uintptr_t address = word_at(entry, offsetof(ElfW(Dyn), d_un));
        if (address < image->bias) /* glibc has added the bias, and musl has not */
            address += image->bias;
        image->symbols = tag == DT_SYMTAB ? address : image->symbols;
        image->strings = tag == DT_STRTAB ? address : image->strings;
        image->gnu_hash = tag == DT_GNU_HASH ? address : image->gnu_hash;
        image->old_hash = tag == DT_HASH ? address : image->old_hash;
    }
    return image->symbols && image->strings && (image->gnu_hash || image->old_hash);
}

/* The program is searched first, as a library's variable that it refers to may be moved into it. */
static void search_image(struct python_memory *memory, uintptr_t start, bool is_program,
                         uintptr_t symbols[PYTHON_SYMBOL_COUNT])
{
    struct image image = {memory};
    if (!read_tables(&image, start))
        return;
    for (size_t symbol = 0; symbol < PYTHON_SYMBOL_COUNT; symbol++) {
        if (!symbols[symbol])
            symbols[symbol] = image.gnu_hash ? find_by_gnu_hash(&image, names[symbol])
                                             : find_by_old_hash(&image, names[symbol]);
        if (!is_program && !symbols[PYTHON_INITIALIZE])
            return;
    }
}

/* Only files with code in them are touched: the others may be devices, or data on a slow disk. */
static void search_maps(struct python_memory *memory, char *maps,
                        uintptr_t symbols[PYTHON_SYMBOL_COUNT])
{
    struct procfs_mapping header = {0};
    bool is_program = true;
    for (char *line; !symbols[PYTHON_INITIALIZE] && (line = strsep(&maps, "\n"));) {
        struct procfs_mapping mapping = procfs_parse_mapping(line);
        if (mapping.inode != 0 && mapping.offset == 0)
            header = mapping;
        if (!mapping.is_code || mapping.inode == 0 || mapping.inode != header.inode)
            continue;
        search_image(memory, header.start, is_program, symbols);
        header.inode = 0;
        is_program = false;
    }
}

int python_symbols_find(struct python_memory *memory, uintptr_t symbols[PYTHON_SYMBOL_COUNT],
                        struct failure *failure)
{
    char path[64] = "/proc/self/maps";
    if (memory->pid != 0)
        snprintf(path, sizeof path, "/proc/%d/maps", memory->pid);
    AUTO_BUFFER maps = {0};
    int result = buffer_read_file(&maps, path, MAX_MAPS_SIZE);
    if (python_memory_is_short(result))
        return FAIL(failure, -EAGAIN, "cannot read %s: %s", path, strerror(-result));
    if (result < 0 && memory->pid == 0)
        return FAIL(failure, -EPERM, "cannot read %s: %s. Mount /proc for the job", path,
                    strerror(-result));
    if (result < 0)
        memory->refusal = result == -ENOENT ? -ESRCH : result;
    memset(symbols, 0, PYTHON_SYMBOL_COUNT * sizeof *symbols);
    if (result == 0 && maps.size > 0 && buffer_string(&maps) == maps.data)
        search_maps(memory, maps.data, symbols);
    if (memory->refusal)
        return python_memory_explain(memory, failure);
    return symbols[PYTHON_INITIALIZE] ? 0 : FAIL(failure, -ENOENT, "the process runs no Python");
}
