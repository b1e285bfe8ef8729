#include "common/elf_identity.h"

#include <elf.h>
#include <inttypes.h>

enum {
    MAX_BUILD_ID_SIZE = 64,
    PIECE_SIZE = 4096,
};

struct file {
    elf_read *read;
    void *context;
    uint64_t hash;
};

void elf_append_build_id(struct buffer *hex, const char *notes, size_t size, size_t alignment)
{
    size_t at = 0;
    while (at + sizeof(Elf64_Nhdr) <= size) {
        const Elf64_Nhdr *note = (const void *)(notes + at);
        const char *name = notes + at + sizeof *note;
        size_t value = (at + sizeof *note + note->n_namesz + alignment - 1) & ~(alignment - 1);
        if (value + note->n_descsz > size)
            return;
        if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 && memcmp(name, "GNU", 4) == 0) {
            for (size_t index = 0; index < MIN(note->n_descsz, MAX_BUILD_ID_SIZE); index++)
                buffer_printf(hex, "%02x", (unsigned char)notes[value + index]);
            return;
        }
        at = (value + note->n_descsz + alignment - 1) & ~(alignment - 1);
    }
}

static bool has_build_id(const struct file *file, const Elf64_Phdr *segment, struct buffer *hex)
{
    uint64_t notes[PIECE_SIZE / sizeof(uint64_t)];
    size_t size = MIN(segment->p_filesz, sizeof notes);
    size_t before = hex->size;
    if (segment->p_type == PT_NOTE && file->read(file->context, segment->p_offset, notes, size))
        elf_append_build_id(hex, (const char *)notes, size, segment->p_align == 8 ? 8 : 4);
    return hex->size > before;
}

/* FNV-1a. Sessions keep the result, so it must stay the same. */
static void mix(struct file *file, const void *bytes, size_t size)
{
    for (size_t index = 0; index < size; index++)
        file->hash = (file->hash ^ ((const unsigned char *)bytes)[index]) * 0x100000001b3;
}

/* A function that changes its size moves those after it, so the table's end says the most. */
static bool mix_function_table(struct file *file, const Elf64_Phdr *segment)
{
    char end[PIECE_SIZE];
    size_t size = MIN(segment->p_filesz, sizeof end);
    if (!file->read(file->context, segment->p_offset + segment->p_filesz - size, end, size))
        return false;
    mix(file, end, size);
    return true;
}

bool elf_identify(elf_read *read, void *context, struct buffer *identity)
{
    struct file file = {read, context, 0xcbf29ce484222325};
    Elf64_Ehdr header;
    Elf64_Phdr segments[64];
    if (!read(context, 0, &header, sizeof header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
        header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_phnum > COUNT_OF(segments) ||
        !read(context, header.e_phoff, segments, header.e_phnum * sizeof *segments))
        return false;
    for (size_t index = 0; index < header.e_phnum; index++) {
        if (has_build_id(&file, &segments[index], identity))
            return true;
    }
    mix(&file, segments, header.e_phnum * sizeof *segments);
    for (size_t index = 0; index < header.e_phnum; index++) {
        if (segments[index].p_type == PT_GNU_EH_FRAME &&
            !mix_function_table(&file, &segments[index]))
            return false;
    }
    buffer_printf(identity, "~%016" PRIx64, file.hash);
    return true;
}
