/* Gives each distinct string a small index, in order of first use. Zeroed memory is empty. */
#pragma once

#include "common/buffer.h"

struct string_entry {
    uint32_t offset;
    uint32_t size;
    uint32_t hash;
};

struct string_table {
    struct buffer bytes;
    struct string_entry *entries;
    size_t count;
    size_t capacity;
    uint32_t *buckets; /* an entry's index plus one, or zero */
    size_t bucket_count;
    uint64_t stamp; /* for its user, to tell it from all others; 0 again once it is emptied */
};

uint32_t text_hash(struct text text);

/* The string's index, or -ENOMEM. */
int string_table_intern(struct string_table *table, struct text text);

/* Its index, or -1. */
int string_table_find(const struct string_table *table, struct text text);

/* After this succeeds, interning within these totals cannot fail and moves no string. */
bool string_table_reserve(struct string_table *table, size_t count, size_t bytes);

void string_table_clear(struct string_table *table);
void string_table_free(struct string_table *table);

static inline struct text string_table_get(const struct string_table *table, size_t index)
{
    const struct string_entry *entry = &table->entries[index];
    return (struct text){table->bytes.data + entry->offset, entry->size};
}
