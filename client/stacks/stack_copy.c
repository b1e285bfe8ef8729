#include "client/stacks/stack_copy.h"

#include "common/elf_identity.h"
#include "common/procfs.h"
#include "common/utf8.h"
#include "proto/wire/native_text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_MAPS_SIZE (16 * MIB)
#define MAX_STACK_SIZE MIB
#define MAX_PATH_SIZE KIB

#ifdef __aarch64__
#define MACHINE NATIVE_AARCH64
/* The bits above may sign a return address. */
#define ADDRESS_MASK (((uintptr_t)1 << 48) - 1)
#else
#define MACHINE NATIVE_X86_64
#define ADDRESS_MASK UINTPTR_MAX
#endif

struct mapping {
    uintptr_t start;
    uintptr_t end;
    uint64_t offset;
    const char *path;
    bool is_code;
    size_t number;          /* in the text that is being written, plus 1 */
    struct buffer identity; /* empty until it is needed */
};

/* ---- The mappings ---- */

static struct mapping parse_mapping(char *line)
{
    struct procfs_mapping found = procfs_parse_mapping(line);
    return (struct mapping){found.start, found.end, found.offset, found.path, found.is_code};
}

int address_space_open(struct address_space *space, pid_t pid)
{
    /* The main thread may have ended, and then its folder says nothing. */
    char folder[32] = "/proc/thread-self";
    if (pid != 0)
        snprintf(folder, sizeof folder, "/proc/%d", pid);
    char path[64];
    snprintf(path, sizeof path, "%s/mem", folder);
    *space = (struct address_space){.memory = descriptor_adopt(open(path, O_RDONLY | O_CLOEXEC))};
    if (space->memory.number < 0)
        return -errno;
    char *line = procfs_read(&space->maps, MAX_MAPS_SIZE, "%s/maps", folder);
    for (char *end = NULL; (end = strchr(line, '\n')); line = end + 1) {
        *end = '\0';
        if (!ARRAY_PUSH(space->mappings, space->capacity, space->count, parse_mapping(line)))
            return -ENOMEM;
    }
    return 0;
}

void address_space_close(struct address_space *space)
{
    descriptor_close(&space->memory);
    for (size_t index = 0; index < space->count; index++)
        buffer_free(&space->mappings[index].identity);
    buffer_free(&space->maps);
    free(space->mappings);
    *space = (struct address_space){.memory = NO_DESCRIPTOR};
}

static int compare_with_mapping(const void *key, const void *item)
{
    uintptr_t address = *(const uintptr_t *)key;
    const struct mapping *mapping = item;
    return address < mapping->start ? -1 : address >= mapping->end;
}

static struct mapping *mapping_at(const struct address_space *space, uintptr_t address)
{
    return space->count == 0 ? NULL
                             : bsearch(&address, space->mappings, space->count,
                                       sizeof *space->mappings, compare_with_mapping);
}

/* ---- Files ---- */

struct mapped_file {
    const struct address_space *space;
    const char *path;
};

static bool read_mapped_file(void *context, uint64_t offset, void *bytes, size_t size)
{
    const struct mapped_file *file = context;
    for (size_t index = 0; index < file->space->count; index++) {
        const struct mapping *part = &file->space->mappings[index];
        uint64_t within = offset - part->offset;
        if (offset >= part->offset && within + size <= part->end - part->start &&
            strcmp(part->path, file->path) == 0)
            return pread(file->space->memory.number, bytes, size, (off_t)(part->start + within)) ==
                   (ssize_t)size;
    }
    return false;
}

struct copying {
    struct address_space *space;
    struct buffer *text;
    struct buffer files;
    size_t file_count;
};

static void add_file(struct copying *copying, struct mapping *mapping)
{
    struct mapped_file file = {copying->space, mapping->path};
    if (mapping->identity.size == 0 &&
        (mapping->path[0] != '/' || !elf_identify(read_mapped_file, &file, &mapping->identity)))
        buffer_append_byte(&mapping->identity, '-');
    buffer_printf(&copying->files, NATIVE_FILE "%s ", buffer_string(&mapping->identity));
    utf8_append_repaired(&copying->files,
                         (struct text){mapping->path, strnlen(mapping->path, MAX_PATH_SIZE)});
    buffer_append_byte(&copying->files, '\n');
    mapping->number = ++copying->file_count;
}

static void append_code(struct copying *copying, struct mapping *mapping, uintptr_t address)
{
    if (mapping->number == 0)
        add_file(copying, mapping);
    buffer_printf(copying->text, "%zx+%" PRIx64, mapping->number - 1,
                  address - mapping->start + mapping->offset);
}

/* ---- Words ---- */

struct stack {
    uintptr_t pointer;
    uintptr_t end;
    uintptr_t next; /* the place after the last word that was kept */
};

static void keep_if_needed(struct copying *copying, struct stack *stack, uintptr_t place,
                           uintptr_t word)
{
    bool points_upwards = word > place && word <= stack->end;
    struct mapping *mapping =
        points_upwards ? NULL : mapping_at(copying->space, word & ADDRESS_MASK);
    if (!points_upwards && !(mapping && mapping->is_code))
        return;
    buffer_printf(copying->text, " %zx:", (place - stack->next) / sizeof word);
    if (points_upwards)
        buffer_printf(copying->text, "%" PRIxPTR, word - stack->pointer);
    else
        append_code(copying, mapping, word & ADDRESS_MASK);
    stack->next = place + sizeof word;
}

static void append_words(struct copying *copying, struct stack stack, size_t limit)
{
    /* A repaired byte takes three. */
    const size_t largest_addition = 3 * MAX_PATH_SIZE + 256;
    uintptr_t words[512];
    for (uintptr_t place = stack.pointer; place < stack.end;) {
        ssize_t size = pread(copying->space->memory.number, words,
                             MIN(sizeof words, stack.end - place), (off_t)place);
        if (size < (ssize_t)sizeof *words)
            return;
        for (size_t index = 0; index < (size_t)size / sizeof *words; index++) {
            if (copying->text->size + copying->files.size + largest_addition > limit)
                return;
            keep_if_needed(copying, &stack, place, words[index]);
            place += sizeof *words;
        }
    }
}

bool stack_copy(struct address_space *space, uintptr_t stack_pointer, uintptr_t instruction_pointer,
                size_t limit, struct buffer *text)
{
    const struct mapping *stack = mapping_at(space, stack_pointer);
    struct mapping *code = mapping_at(space, instruction_pointer);
    if (!stack || !code)
        return false;
    for (size_t index = 0; index < space->count; index++)
        space->mappings[index].number = 0;
    struct copying copying = {.space = space, .text = text};
    limit += text->size;
    buffer_printf(text, NATIVE_THREAD MACHINE " %" PRIxPTR " ", stack_pointer);
    append_code(&copying, code, instruction_pointer);
    buffer_append_string(text, "\n" NATIVE_WORDS);
    uintptr_t end = MIN(stack->end, stack_pointer + MAX_STACK_SIZE);
    append_words(&copying, (struct stack){stack_pointer, end, stack_pointer}, limit);
    buffer_append_byte(text, '\n');
    buffer_append(text, copying.files.data, copying.files.size);
    bool is_whole = !copying.files.failed && !text->failed && descriptor_is_ours(&space->memory);
    buffer_free(&copying.files);
    return is_whole;
}
