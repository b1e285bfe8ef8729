/*
 * A site is an instruction of a code object. Python often frees code and makes other code at the
 * same address, with its strings at the same addresses too. So a site remembers which bytes it was
 * made from, and each use checks that they are still the same.
 */
#include "client/stacks/python_sites.h"

#include "client/stacks/python_lines.h"
#include "common/utf8.h"

#include <errno.h>

enum {
    MAX_TEXT_SIZE = 1024,
    MAX_SITES = 6000,
    TRIMMED_TEXTS_SIZE = 1 << 20,
    MAX_TEXTS_SIZE = 8 << 20,
    MAX_LINE_TABLE_SIZE = 4 << 20,
    MAX_CHECKED_LINES_SIZE = 4096,
    SITES_IN_A_CHECK = 64,
    INSTRUCTION_SIZE = 2,
    GENERATOR_FLAGS = 0x20 | 0x200, /* CO_GENERATOR and CO_ASYNC_GENERATOR */
    STRING_KIND_MASK = 7,           /* these three follow each other in a string's state */
    STRING_IS_COMPACT = 8,
    STRING_IS_ASCII = 16,
};

/* An object's length and its contents, or as much of them as matters. */
struct source {
    uintptr_t address;
    uint32_t size;
    uint32_t hash;
};

enum {
    SOURCE_NAME,
    SOURCE_FILE,
    SOURCE_LINES,
    SOURCE_COUNT
};

struct site {
    struct python_frame frame;
    bool is_hidden;
    uint32_t header_hash;
    uint64_t check_number;
    struct source sources[SOURCE_COUNT];
};

void python_sites_start(struct python_sites *sites, struct python_target *target)
{
    *sites = (struct python_sites){.target = target, .known = HASH_MAP_OF(struct site)};
}

void python_sites_free(struct python_sites *sites)
{
    hash_map_free(&sites->known);
    string_table_free(&sites->texts);
    buffer_free(&sites->scratch);
}

void python_sites_trim(struct python_sites *sites)
{
    if (sites->scratch.capacity > 4 * MEMORY_MAX_READ)
        buffer_free(&sites->scratch);
    if (sites->texts.bytes.size + sites->texts.count * sizeof(struct string_entry) <
        TRIMMED_TEXTS_SIZE)
        return;
    python_sites_free(sites);
    sites->text_generation++;
}

static bool read_onto_scratch(struct python_sites *sites, uintptr_t address, size_t size)
{
    struct buffer *scratch = &sites->scratch;
    for (size_t done = 0; done < size;) {
        size_t part = MIN(size - done, MEMORY_MAX_READ);
        if (!buffer_reserve(scratch, part) ||
            !python_memory_read(&sites->target->memory, address + done,
                                scratch->data + scratch->size, part))
            return false;
        scratch->size += part;
        done += part;
    }
    return true;
}

/* Makes the scratch hold at least the first `size` bytes of the object that it began with. */
static bool read_further(struct python_sites *sites, uintptr_t object, size_t size)
{
    size_t have = sites->scratch.size;
    return size <= have || read_onto_scratch(sites, object + have, size - have);
}

/* Most objects are small enough for the first read to hold all of them. */
static bool read_start(struct python_sites *sites, uintptr_t object, size_t size)
{
    size_t left_in_block = MEMORY_BLOCK_SIZE - object % MEMORY_BLOCK_SIZE;
    buffer_clear(&sites->scratch);
    return read_further(sites, object, MAX(size, MIN(left_in_block, PYTHON_MAX_HEADER_SIZE)));
}

static struct source source_in_scratch(const struct python_sites *sites, uintptr_t object,
                                       size_t start, size_t end)
{
    return (struct source){object + start, (uint32_t)(end - start),
                           text_hash((struct text){sites->scratch.data + start, end - start})};
}

static size_t encode_character(char *output, uint32_t character)
{
    if ((character >= 0xd800 && character <= 0xdfff) || character > 0x10ffff)
        character = 0xfffd;
    size_t size = character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    for (size_t index = size - 1; index > 0; index--, character >>= 6)
        output[index] = (char)(0x80 | (character & 0x3f));
    output[0] = (char)(size == 1 ? character : 0xff00U >> size | character);
    return size;
}

static int intern(struct python_sites *sites, struct text text)
{
    return sites->texts.bytes.size < MAX_TEXTS_SIZE ? string_table_intern(&sites->texts, text)
                                                    : -ENOMEM;
}

static int intern_characters(struct python_sites *sites, const char *characters, size_t count,
                             size_t width)
{
    char encoded[MAX_TEXT_SIZE + sizeof(uint32_t)];
    size_t size = 0;
    for (size_t index = 0; index < count && size <= MAX_TEXT_SIZE; index++) {
        uint32_t character = (uint8_t)characters[index * width];
        for (size_t byte = 1; byte < width; byte++)
            character |= (uint32_t)(uint8_t)characters[index * width + byte] << (8 * byte);
        size += encode_character(encoded + size, character);
    }
    struct cut_text cut = utf8_cut((struct text){encoded, size}, MAX_TEXT_SIZE);
    if (cut.size > cut.kept.size)
        memcpy(encoded + cut.kept.size, UTF8_CUT_MARK, UTF8_CUT_MARK_SIZE);
    return intern(sites, (struct text){encoded, cut.size});
}

static bool load_string(struct python_sites *sites, uintptr_t string, uint32_t *number,
                        struct source *source)
{
    const struct python_target *target = sites->target;
    const struct python_layout *at = &target->at;
    if (!read_start(sites, string, at->string_ascii_size))
        return false;
    const char *header = sites->scratch.data;
    uint32_t state = (uint32_t)int_at(header, at->string_state) >> at->string_kind_shift;
    size_t width = state & STRING_KIND_MASK;
    size_t count = MIN(word_at(header, at->object_length), MAX_TEXT_SIZE + 1);
    size_t start = at->string_size - sizeof(uintptr_t);
    size_t source_start = at->object_length;
    if (width != 1 && width != 2 && width != 4)
        return false;
    if (state & STRING_IS_COMPACT) {
        if (word_at(header, at->object_type) != target->symbols[PYTHON_STRING_TYPE])
            return false;
        start = state & STRING_IS_ASCII ? at->string_ascii_size : start;
    } else { /* of a subclass, with a pointer where the characters would be */
        string = python_memory_word(&sites->target->memory, string + start);
        start = source_start = 0;
        buffer_clear(&sites->scratch);
    }
    if (!read_further(sites, string, start + count * width))
        return false;
    *source = source_in_scratch(sites, string, source_start, start + count * width);
    int result = intern_characters(sites, sites->scratch.data + start, count, width);
    *number = (uint32_t)result;
    return result >= 0;
}

static bool load_line(struct python_sites *sites, const char *code, intptr_t instruction,
                      struct site *site)
{
    const struct python_layout *at = &sites->target->at;
    uintptr_t table = word_at(code, at->code_lines);
    if (!read_start(sites, table, at->bytes_data))
        return false;
    size_t size = MIN(word_at(sites->scratch.data, at->object_length), MAX_LINE_TABLE_SIZE);
    struct python_line line = {0};
    /* A large table is read only as far as it is needed. */
    for (size_t part = PYTHON_MAX_HEADER_SIZE / 2; !line.is_found && line.used < size; part *= 4) {
        part = MIN(part, size);
        if (!read_further(sites, table, at->bytes_data + part))
            return false;
        line = python_line_find(sites->target->minor,
                                (struct text){sites->scratch.data + at->bytes_data, part},
                                int_at(code, at->code_first_line), (size_t)MAX(instruction, 0));
        line.is_found &= line.used < part || part == size;
    }
    site->frame.line = line.number;
    site->is_hidden = instruction < 0 || line.is_prologue;
    site->sources[SOURCE_LINES] = source_in_scratch(
        sites, table, at->object_length, at->bytes_data + MIN(line.used, MAX_CHECKED_LINES_SIZE));
    return true;
}

/* -1 before the first, and less if the instruction is not of this code. */
static intptr_t instruction_index(struct python_target *target, const struct python_link *link,
                                  const char *code)
{
    if (target->minor == 10)
        return link->instruction;
    uintptr_t start = link->code + target->at.code_size;
    if (link->copy != 0) /* the copies' addresses follow their count */
        start = python_memory_word(&target->memory, word_at(code, target->at.code_copies) +
                                                        (link->copy + 1UL) * sizeof start);
    intptr_t index = (intptr_t)((uintptr_t)link->instruction - start) / INSTRUCTION_SIZE;
    return index < (intptr_t)word_at(code, target->at.object_length) ? index : INTPTR_MIN;
}

/* The part of a code object that is checked starts with its first line, and ends with its table. */
static size_t header_size(const struct python_layout *at)
{
    return at->code_lines + sizeof(uintptr_t) - at->code_first_line;
}

static uint32_t hash_header(const struct python_layout *at, const char *header)
{
    uintptr_t fields[] = {(uintptr_t)int_at(header, 0),
                          word_at(header, at->code_name - at->code_first_line),
                          word_at(header, at->code_file - at->code_first_line),
                          word_at(header, at->code_lines - at->code_first_line)};
    return text_hash((struct text){(const char *)fields, sizeof fields});
}

static struct map_key key_of(const struct python_link *link)
{
    return MAP_KEY(link->code, link->instruction);
}

static bool load_site(struct python_sites *sites, const struct python_link *link)
{
    struct python_target *target = sites->target;
    const struct python_layout *at = &target->at;
    char code[PYTHON_MAX_HEADER_SIZE];
    if (!python_memory_read(&target->memory, link->code, code, at->code_size) ||
        word_at(code, at->object_type) != target->symbols[PYTHON_CODE_TYPE])
        return false;
    intptr_t instruction = instruction_index(target, link, code);
    struct site site = {.header_hash = hash_header(at, code + at->code_first_line)};
    site.frame.instruction = (uint32_t)instruction;
    site.frame.is_generator = int_at(code, at->code_flags) & GENERATOR_FLAGS;
    if (instruction < -1 || !load_line(sites, code, instruction, &site) ||
        !load_string(sites, word_at(code, at->code_name), &site.frame.function,
                     &site.sources[SOURCE_NAME]) ||
        !load_string(sites, word_at(code, at->code_file), &site.frame.file,
                     &site.sources[SOURCE_FILE]))
        return false;
    struct site *kept = hash_map_put(&sites->known, key_of(link));
    if (kept)
        *kept = site;
    return kept != NULL;
}

/* Sites to be checked with one gathering. */
struct check {
    const struct python_link *links[SITES_IN_A_CHECK];
    const struct site *sites[SITES_IN_A_CHECK];
    size_t count;
};

/* Most frames are in the same file as the one before. */
static bool repeats_file(const struct check *check, size_t index, size_t source)
{
    return source == SOURCE_FILE && index > 0 &&
           memcmp(&check->sites[index]->sources[source], &check->sites[index - 1]->sources[source],
                  sizeof(struct source)) == 0;
}

static void plan_check(struct python_target *target, const struct check *check)
{
    for (size_t index = 0; index < check->count; index++) {
        const struct source *sources = check->sites[index]->sources;
        python_memory_plan(&target->memory, check->links[index]->code + target->at.code_first_line,
                           header_size(&target->at));
        for (size_t source = 0; source < SOURCE_COUNT; source++)
            if (!repeats_file(check, index, source))
                python_memory_plan(&target->memory, sources[source].address, sources[source].size);
    }
}

/* Gives one bit for each site that has changed. */
static uint64_t run_check(struct python_target *target, const struct check *check)
{
    plan_check(target, check);
    const char *bytes = python_memory_gather(&target->memory);
    if (!bytes)
        return UINT64_MAX;
    uint64_t changed = 0;
    bool is_same[SOURCE_COUNT] = {0};
    for (size_t index = 0; index < check->count; index++) {
        const struct site *site = check->sites[index];
        bool is_all_same = hash_header(&target->at, bytes) == site->header_hash;
        bytes += header_size(&target->at);
        for (size_t source = 0; source < SOURCE_COUNT; source++) {
            if (!repeats_file(check, index, source)) {
                struct text copy = {bytes, site->sources[source].size};
                is_same[source] = text_hash(copy) == site->sources[source].hash;
                bytes += copy.size;
            }
            is_all_same &= is_same[source];
        }
        changed |= (uint64_t)!is_all_same << index;
    }
    return changed;
}

/* What has changed is loaded again now, so that the next attempt can check it after its chain. */
static bool pass_check(struct python_sites *sites, struct check *check)
{
    uint64_t changed = check->count > 0 ? run_check(sites->target, check) : 0;
    for (size_t index = 0; index < check->count; index++)
        if (changed >> index & 1 && !load_site(sites, check->links[index]))
            hash_map_remove(&sites->known, key_of(check->links[index]));
    check->count = 0;
    return changed == 0;
}

static bool load_new_sites(struct python_sites *sites, const struct python_chain *chain)
{
    if (sites->known.count > MAX_SITES - MAX_STACK_DEPTH)
        hash_map_free(&sites->known);
    for (const struct python_link *link = chain->links; link < chain->links + chain->count; link++)
        if (!hash_map_get(&sites->known, key_of(link)) && !load_site(sites, link))
            return false;
    return true;
}

bool python_sites_stand_in(struct python_sites *sites, const char *name, struct python_frame *frame)
{
    int function = intern(sites, text_of(name));
    int file = intern(sites, text_of(""));
    *frame = (struct python_frame){(uint32_t)function, (uint32_t)file};
    return function >= 0 && file >= 0;
}

int python_sites_resolve(struct python_sites *sites, const struct python_chain *chain,
                         struct python_frame *frames)
{
    if (!load_new_sites(sites, chain))
        return -EAGAIN;
    struct check check;
    check.count = 0;
    sites->check_number++;
    int count = 0;
    bool is_entry = false; /* a hidden frame leaves that to the next */
    for (size_t index = chain->count; index-- > 0;) {
        const struct python_link *link = &chain->links[index];
        struct site *site = hash_map_get(&sites->known, key_of(link));
        if (index + 1 == chain->gap_at &&
            !python_sites_stand_in(sites, FRAMES_LEFT_OUT_NAME, &frames[count++]))
            return -EAGAIN;
        is_entry |= link->is_entry;
        if (!site->is_hidden) {
            frames[count] = site->frame;
            frames[count++].is_entry = is_entry;
            is_entry = false;
        }
        if (site->check_number == sites->check_number)
            continue;
        site->check_number = sites->check_number;
        check.links[check.count] = link;
        check.sites[check.count++] = site;
        if (check.count == SITES_IN_A_CHECK && !pass_check(sites, &check))
            return -EAGAIN;
    }
    if (chain->has_short_calls) {
        count = MIN(count, MAX_STACK_DEPTH - 1);
        if (!python_sites_stand_in(sites, SHORT_CALLS_NAME, &frames[count++]))
            return -EAGAIN;
    }
    return pass_check(sites, &check) ? count : -EAGAIN;
}
