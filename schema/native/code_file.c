#include "schema/native/code_file.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>

bool code_file_open(struct code_file *file, struct symbols *symbols, const char *path,
                    const char *identity)
{
    GElf_Addr bias = 0;
    file->module = symbols_module(symbols, path, identity);
    file->elf = file->module ? dwfl_module_getelf(file->module, &bias) : NULL;
    return file->elf;
}

#define FOR_EACH_SEGMENT(segment, file)                                                            \
    for (int index = 0; gelf_getphdr((file)->elf, index, &(segment)); index++)

uint64_t code_file_address(const struct code_file *file, uint64_t offset)
{
    GElf_Phdr segment;
    FOR_EACH_SEGMENT (segment, file) {
        if (segment.p_type == PT_LOAD && offset - segment.p_offset < segment.p_filesz)
            return offset - segment.p_offset + segment.p_vaddr;
    }
    return 0;
}

struct text code_file_bytes(const struct code_file *file, uint64_t address)
{
    size_t size = 0;
    const char *bytes = elf_rawfile(file->elf, &size);
    GElf_Phdr segment;
    FOR_EACH_SEGMENT (segment, file) {
        uint64_t within = address - segment.p_vaddr;
        if (bytes && segment.p_type == PT_LOAD && within < segment.p_filesz &&
            segment.p_offset <= size && segment.p_filesz <= size - segment.p_offset)
            return (struct text){bytes + segment.p_offset + within, segment.p_filesz - within};
    }
    return text_of("");
}

/* ---- The table of functions in .eh_frame_hdr, in the one form that linkers write ---- */

struct table_header {
    uint8_t version;
    uint8_t pointer_encoding;
    uint8_t count_encoding;
    uint8_t entry_encoding;
    int32_t pointer;
    uint32_t count;
};

struct table_entry {
    int32_t start; /* both from the header */
    int32_t description;
};

static uint64_t start_of(struct text table, uint64_t base, size_t index)
{
    struct table_entry entry;
    memcpy(&entry, table.data + sizeof(struct table_header) + index * sizeof entry, sizeof entry);
    return base + (uint64_t)entry.start;
}

static struct code_range search_table(struct text table, uint64_t base, uint64_t address)
{
    struct table_header header;
    if (table.size < sizeof header)
        return (struct code_range){0};
    memcpy(&header, table.data, sizeof header);
    if (header.version != 1 || header.count_encoding != DW_EH_PE_udata4 ||
        header.entry_encoding != (DW_EH_PE_datarel | DW_EH_PE_sdata4) ||
        header.count > (table.size - sizeof header) / sizeof(struct table_entry))
        return (struct code_range){0};
    size_t after = 0;
    for (size_t high = header.count; after < high;) {
        size_t middle = after + (high - after) / 2;
        if (start_of(table, base, middle) <= address)
            after = middle + 1;
        else
            high = middle;
    }
    if (after == 0)
        return (struct code_range){0};
    return (struct code_range){start_of(table, base, after - 1),
                               after < header.count ? start_of(table, base, after) : address + 1};
}

struct code_range code_file_function(const struct code_file *file, uint64_t address)
{
    GElf_Phdr segment;
    FOR_EACH_SEGMENT (segment, file) {
        if (segment.p_type == PT_GNU_EH_FRAME)
            return search_table(code_file_bytes(file, segment.p_vaddr), segment.p_vaddr, address);
    }
    return (struct code_range){0};
}
