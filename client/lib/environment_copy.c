#include "client/lib/environment_copy.h"

#include "common/buffer.h"
#include "common/clock.h"

#include <sys/uio.h>
#include <unistd.h>

enum {
    PIECE_SIZE = 512, /* an aligned one lies within a page */
    MOST_TRIES = 8,
};

/* Appends items of `item_size` up to and with the first that is all zeros. The kernel does the
 * reading, so a stale address is an error and no fault. */
static bool append_until_zeros(struct buffer *copy, char *address, size_t item_size)
{
    static const char zeros[sizeof(char *)];
    for (;;) {
        char piece[PIECE_SIZE];
        size_t size = PIECE_SIZE - (uintptr_t)address % PIECE_SIZE;
        if (copy->failed || process_vm_readv(gettid(), &(struct iovec){piece, size}, 1,
                                             &(struct iovec){address, size}, 1, 0) != (ssize_t)size)
            return false;
        for (size_t at = 0; at < size; at += item_size) {
            buffer_append(copy, piece + at, item_size);
            if (memcmp(piece + at, zeros, item_size) == 0)
                return !copy->failed;
        }
        address += size;
    }
}

static bool read_array(struct buffer *array)
{
    static char *none[1];
    char **variables = LOAD_ACQUIRE(environ);
    return append_until_zeros(array, (char *)(variables ? variables : none), sizeof(char *));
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

static char **copy_if_unchanged(void)
{
    AUTO_BUFFER before = {0};
    AUTO_BUFFER strings = {0};
    AUTO_BUFFER after = {0};
    if (!read_array(&before))
        return NULL;
    size_t count = 0;
    for (char **variables = (void *)before.data; variables[count]; count++) {
        if (!append_until_zeros(&strings, variables[count], 1))
            return NULL;
    }
    bool is_unchanged = read_array(&after) && text_equal(buffer_text(&before), buffer_text(&after));
    return is_unchanged ? join(&strings, count) : NULL;
}

char **environment_copy(void)
{
    char **variables = copy_if_unchanged();
    for (int tries = 1; !variables && tries < MOST_TRIES; tries++) {
        sleep_for(MILLISECOND);
        variables = copy_if_unchanged();
    }
    return variables;
}
