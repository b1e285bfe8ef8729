/* Growable bytes and growable arrays. Zeroed memory is an empty buffer. */
#pragma once

#include "common/text.h"

/* After a failed allocation `failed` stays set, so a caller may append freely and check once. */
struct buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
};

#define AUTO_BUFFER CLEANUP(buffer_free) struct buffer

bool buffer_grow(struct buffer *buffer, size_t extra);
void buffer_free(struct buffer *buffer);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);

/* The contents with a NUL after them; the empty string if memory ran out. */
const char *buffer_string(struct buffer *buffer);

/* Appends the file's contents, at most `limit` bytes of them. */
int buffer_read_file(struct buffer *buffer, const char *path, size_t limit);

static inline bool buffer_reserve(struct buffer *buffer, size_t extra)
{
    return LIKELY(buffer->data && extra <= buffer->capacity - buffer->size) ||
           buffer_grow(buffer, extra);
}

static inline void buffer_append(struct buffer *buffer, const void *data, size_t size)
{
    if (size == 0 || !buffer_reserve(buffer, size))
        return;
    memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
}

static inline void buffer_append_string(struct buffer *buffer, const char *string)
{
    buffer_append(buffer, string, strlen(string));
}

static inline void buffer_append_byte(struct buffer *buffer, char byte)
{
    buffer_append(buffer, &byte, 1);
}

static inline void buffer_clear(struct buffer *buffer)
{
    buffer->size = 0;
    buffer->failed = false;
}

static inline struct text buffer_text(const struct buffer *buffer)
{
    return (struct text){buffer->data ? buffer->data : "", buffer->size};
}

bool array_grow(void *items_address, size_t *capacity, size_t needed, size_t item_size);

/* Makes room for `needed` items in a malloc'd array. False if memory ran out. */
#define ARRAY_RESERVE(items, capacity, needed)                                                     \
    (LIKELY((items) && (needed) <= (capacity)) ||                                                  \
     array_grow(&(items), &(capacity), needed, sizeof(__typeof__(*(items)))))

/* Appends the item that follows `count`. False if memory ran out. */
#define ARRAY_PUSH(items, capacity, count, ...)                                                    \
    (ARRAY_RESERVE(items, capacity, (count) + 1) && ((items)[count] = (__VA_ARGS__), ++(count)))

/* Unlike qsort, it takes an array that was never allocated. */
#define ARRAY_SORT(items, count, compare)                                                          \
    ((count) > 1 ? qsort(items, count, sizeof(__typeof__(*(items))), compare) : (void)0)

/* Walks a buffer of strings that each end in a NUL. */
#define FOR_EACH_STRING(string, list)                                                              \
    for (const char *(string) = (list)->data; (string) && (string) < (list)->data + (list)->size;  \
         (string) += strlen(string) + 1)
