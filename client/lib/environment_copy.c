#include "client/lib/environment_copy.h"

#include "client/stacks/python_memory.h"

#include <errno.h>
#include <unistd.h>

/* Appends items of `item_size` up to and with the first that is all zeros. The kernel does the
 * reading, so a stale address is an error and no fault. */
static bool append_until_zeros(struct buffer *copy, struct python_memory *memory,
                               const void *address, size_t item_size)
{
    static const char zeros[sizeof(char *)];
    for (uintptr_t at = (uintptr_t)address;; at += item_size) {
        const char *item = python_memory_peek(memory, at, item_size);
        if (!item)
            return false;
        buffer_append(copy, item, item_size);
        if (copy->failed || memcmp(item, zeros, item_size) == 0)
            return !copy->failed;
    }
}

static bool read_array(struct buffer *array, struct python_memory *memory)
{
    static char *none[1];
    struct failure failure;
    char **variables = LOAD_ACQUIRE(environ);
    return python_memory_prepare(memory, &failure) == 0 &&
           append_until_zeros(array, memory, variables ? variables : none, sizeof(char *));
}

static char **join(const struct buffer *strings, size_t count)
{
    char **variables = calloc(1, (count + 1) * sizeof(char *) + strings->size);
    if (!variables || count == 0)
        return variables;
    char *text = memcpy(variables + count + 1, strings->data, strings->size);
    for (size_t index = 0; index < count; index++, text += strlen(text) + 1)
        variables[index] = text;
    return variables;
}

static char **copy_if_unchanged(struct python_memory *memory)
{
    AUTO_BUFFER before = {0};
    AUTO_BUFFER strings = {0};
    AUTO_BUFFER after = {0};
    if (!read_array(&before, memory))
        return NULL;
    size_t count = 0;
    for (char **variables = (void *)before.data; variables[count]; count++) {
        if (!append_until_zeros(&strings, memory, variables[count], 1))
            return NULL;
    }
    bool is_unchanged =
        read_array(&after, memory) && text_equal(buffer_text(&before), buffer_text(&after));
    return is_unchanged ? join(&strings, count) : NULL;
}

char **environment_copy_directly(void)
{
    AUTO_BUFFER strings = {0};
    size_t count = 0;
    for (char **variables = environ; variables && variables[count]; count++)
        buffer_append(&strings, variables[count], strlen(variables[count]) + 1);
    return strings.failed ? NULL : join(&strings, count);
}

int environment_copy(char ***copy)
{
    CLEANUP(python_memory_close) struct python_memory memory = {0};
    *copy = copy_if_unchanged(&memory);
    if (*copy)
        return 0;
    return memory.refusal ? -EPERM : -EAGAIN;
}
