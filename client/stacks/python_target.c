#include "client/stacks/python_target.h"

#include <errno.h>

/* From 3.13 on, the runtime starts with a description of its layout. */
enum {
    OLDEST_MINOR = 10,
    FIRST_DESCRIBED_MINOR = 13,
    DESCRIPTION_SIZE = 1024,
    DESCRIBED_VERSION_AT = 8,
    DESCRIBED_FREE_THREADING_AT = 16,
    MAX_STRUCTURE_SIZE = 1 << 20,
    LAYOUT_FIELDS = sizeof(struct python_layout) / sizeof(uint32_t),
};

#define DESCRIPTION_COOKIE "xdebugpy"

static const struct version {
    int minor;
    bool is_free_threaded;
    struct python_layout known;
    struct python_layout described_at; /* where the description has each number that is not known */
} versions[] = {
#include "client/stacks/python_layouts.inc"
};

static bool apply_description(struct python_layout *layout, const struct version *version,
                              const char *description)
{
    uint32_t fields[LAYOUT_FIELDS];
    uint32_t places[LAYOUT_FIELDS];
    memcpy(fields, &version->known, sizeof fields);
    memcpy(places, &version->described_at, sizeof places);
    for (size_t index = 0; index < LAYOUT_FIELDS; index++) {
        uintptr_t value = places[index] ? word_at(description, places[index]) : fields[index];
        if (value > MAX_STRUCTURE_SIZE)
            return false;
        fields[index] = (uint32_t)value;
    }
    memcpy(layout, fields, sizeof fields);
    return true;
}

/* Whether each word lies in the part of its structure that is copied. */
static bool is_within_bounds(const struct python_layout *at)
{
    const uint32_t word = sizeof(uintptr_t);
    const uint32_t most = PYTHON_MAX_HEADER_SIZE;
    const uint32_t ends[][2] = {
        {at->thread_previous + word, most},
        {at->thread_next + word, most},
        {at->thread_interpreter + word, most},
        {at->thread_top + word, most},
        {at->thread_pthread + word, most},
        {at->thread_identity + word, most},
        {at->thread_attachment + 4, at->thread_pthread},
        {at->garbage_totals_size, at->garbage_is_collecting},
        {at->frame_size, most},
        {at->frame_previous + word, at->frame_size},
        {at->frame_code + word, at->frame_size},
        {at->frame_instruction + word, at->frame_size},
        {at->frame_state + 4, at->frame_size},
        {at->frame_copy + 4, at->frame_size},
        {at->frame_owner + 1, at->frame_size},
        {at->code_size, most},
        {at->code_first_line + 4, at->code_file},
        {at->code_file + word, at->code_name},
        {at->code_name + word, at->code_lines},
        {at->code_lines + word, at->code_size},
        {at->code_flags + 4, at->code_size},
        {at->code_copies + word, at->code_size},
        {at->bytes_data, at->code_size},
        {at->object_type + word, at->object_length},
        {at->object_length + word, at->bytes_data},
        {at->string_size, most},
        {at->string_ascii_size + word, at->string_size},
        {at->string_state + 4, at->string_ascii_size},
        {at->object_length + word, at->string_state},
    };
    for (size_t index = 0; index < COUNT_OF(ends); index++)
        if (ends[index][0] > ends[index][1])
            return false;
    return true;
}

/* A type says how large its objects are, even before Python has started. */
static bool is_type(struct python_target *target, enum python_symbol symbol, const char *name,
                    size_t size)
{
    char found[sizeof "frame"];
    uintptr_t fields[2]; /* the name, and the size */
    return python_memory_read(&target->memory, target->symbols[symbol] + target->at.type_name,
                              fields, sizeof fields) &&
           python_memory_read(&target->memory, fields[0], found, strlen(name) + 1) &&
           memcmp(found, name, strlen(name) + 1) == 0 && (size == 0 || fields[1] == size);
}

static bool fits(struct python_target *target, const struct version *version,
                 const char *description)
{
    const struct python_layout *at = &target->at;
    return apply_description(&target->at, version, description) && is_within_bounds(at) &&
           is_type(target, PYTHON_CODE_TYPE, "code", at->code_size) &&
           is_type(target, PYTHON_FRAME_TYPE, "frame", at->frame_object_size) &&
           is_type(target, PYTHON_STRING_TYPE, "str", at->string_size);
}

static bool is_description_of(const char *description, uintptr_t version)
{
    return memcmp(description, DESCRIPTION_COOKIE, strlen(DESCRIPTION_COOKIE)) == 0 &&
           word_at(description, DESCRIBED_VERSION_AT) == version;
}

static int choose_layout(struct python_target *target, struct failure *failure)
{
    const uintptr_t *symbols = target->symbols;
    uintptr_t version = python_memory_word(&target->memory, symbols[PYTHON_VERSION]);
    int newest = versions[COUNT_OF(versions) - 1].minor;
    if (!symbols[PYTHON_RUNTIME] || !symbols[PYTHON_NEW_REF])
        return FAIL(failure, -ENOTSUP,
                    "this Python is too old, or is not CPython. Stacks need CPython 3.%d to 3.%d",
                    OLDEST_MINOR, newest);
    target->minor = symbols[PYTHON_VERSION] ? (int)(version >> 16 & 0xff) : OLDEST_MINOR;
    if (target->minor > newest)
        return FAIL(failure, -ENOTSUP,
                    "Python 3.%d is newer than this profd. Stacks need CPython 3.%d to 3.%d",
                    target->minor, OLDEST_MINOR, newest);
    char description[DESCRIPTION_SIZE] = {0};
    if (target->minor >= FIRST_DESCRIBED_MINOR) {
        python_memory_read(&target->memory, symbols[PYTHON_RUNTIME], description,
                           sizeof description);
        if (!is_description_of(description, version))
            return python_target_refuse(target, failure);
        target->is_free_threaded = word_at(description, DESCRIBED_FREE_THREADING_AT) != 0;
    }
    for (const struct version *known = versions; known < versions + COUNT_OF(versions); known++)
        if (known->minor == target->minor && known->is_free_threaded == target->is_free_threaded &&
            fits(target, known, description))
            return 0;
    return python_target_refuse(target, failure);
}

int python_target_refuse(const struct python_target *target, struct failure *failure)
{
    return FAIL(failure, -ENOTSUP,
                "this build of Python 3.%d is laid out in a way that profd does not know. Stacks "
                "need a standard 64-bit build of a final release",
                target->minor);
}

static int find_and_choose(struct python_target *target, struct failure *failure)
{
    int result = python_memory_prepare(&target->memory, failure);
    if (result == 0)
        result = python_symbols_find(&target->memory, target->symbols, failure);
    return result < 0 ? result : choose_layout(target, failure);
}

int python_target_open(struct python_target *target, pid_t pid, struct failure *failure)
{
    *target = (struct python_target){.memory.pid = pid};
    int result = find_and_choose(target, failure);
    /* After a refusal, a process's own memory is copied in the other way. */
    if (pid == 0 && target->memory.refusal)
        result = find_and_choose(target, failure);
    /* A read that was refused says nothing about the layout. */
    return target->memory.refusal ? python_memory_explain(&target->memory, failure) : result;
}
