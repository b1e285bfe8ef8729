#include "common/buffer.h"

#include "common/descriptor.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

bool array_grow(void *items_address, size_t *capacity, size_t needed, size_t item_size)
{
    size_t grown = MAX(MAX(needed, *capacity * 2), 4);
    void *items = NULL;
    memcpy(&items, items_address, sizeof items);
    items = reallocarray(items, grown, item_size);
    if (!items)
        return false;
    memcpy(items_address, &items, sizeof items);
    *capacity = grown;
    return true;
}

bool buffer_grow(struct buffer *buffer, size_t extra)
{
    if (extra > SIZE_MAX / 4 ||
        !array_grow(&buffer->data, &buffer->capacity, MAX(buffer->size + extra, 64), 1)) {
        buffer->failed = true;
        return false;
    }
    return true;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (size < 0 || !buffer_reserve(buffer, (size_t)size + 1))
        return;
    va_start(arguments, format);
    vsnprintf(buffer->data + buffer->size, (size_t)size + 1, format, arguments);
    va_end(arguments);
    buffer->size += (size_t)size;
}

const char *buffer_string(struct buffer *buffer)
{
    if (!buffer_reserve(buffer, 1))
        return "";
    buffer->data[buffer->size] = '\0';
    return buffer->data;
}

int buffer_read_file(struct buffer *buffer, const char *path, size_t limit)
{
    int file = descriptor_open_briefly(path);
    if (file < 0)
        return -errno;
    int result = 0;
    while (limit > 0 && result == 0 && descriptor_is_brief(file)) {
        size_t wanted = MIN(limit, 4 * KIB);
        if (!buffer_reserve(buffer, wanted)) {
            result = -ENOMEM;
            break;
        }
        ssize_t size = read(file, buffer->data + buffer->size, wanted);
        if (size == 0)
            break;
        if (size > 0) {
            buffer->size += (size_t)size;
            limit -= (size_t)size;
        } else if (errno != EINTR) {
            result = -errno;
        }
    }
    return descriptor_close_brief(file) ? result : -EBADF;
}
