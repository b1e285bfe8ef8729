#include "common/string_table.h"

#include <errno.h>

uint32_t text_hash(struct text text)
{
    uint64_t hash = text.size;
    size_t done = 0;
    for (; done + sizeof hash <= text.size; done += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, text.data + done, sizeof word);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
        hash ^= hash >> 32;
    }
    if (done > 0 && done < text.size) {
        uint64_t last_word = 0;
        memcpy(&last_word, text.data + text.size - sizeof last_word, sizeof last_word);
        hash = (hash ^ last_word) * 0x9e3779b97f4a7c15U;
        done = text.size;
    }
    for (; done < text.size; done++)
        hash = (hash << 8 | hash >> 56) ^ (unsigned char)text.data[done];
    return (uint32_t)((hash ^ hash >> 29) * 0xd6e8feb86659fd93U >> 32);
}

static uint32_t *bucket_of(const struct string_table *table, struct text text, uint32_t hash)
{
    size_t mask = table->bucket_count - 1;
    for (size_t at = hash & mask;; at = (at + 1) & mask) {
        uint32_t *bucket = &table->buckets[at];
        if (*bucket == 0 || (table->entries[*bucket - 1].hash == hash &&
                             text_equal(string_table_get(table, *bucket - 1), text)))
            return bucket;
    }
}

int string_table_find(const struct string_table *table, struct text text)
{
    return table->count > 0 ? (int)*bucket_of(table, text, text_hash(text)) - 1 : -1;
}

static bool reserve_buckets(struct string_table *table, size_t count)
{
    size_t bucket_count = MAX(table->bucket_count, 8);
    while (bucket_count < count * 2)
        bucket_count *= 2;
    if (bucket_count == table->bucket_count)
        return true;
    uint32_t *buckets = calloc(bucket_count, sizeof *buckets);
    if (!buckets)
        return false;
    free(table->buckets);
    table->buckets = buckets;
    table->bucket_count = bucket_count;
    for (size_t index = 0; index < table->count; index++) {
        struct text text = string_table_get(table, index);
        *bucket_of(table, text, table->entries[index].hash) = (uint32_t)index + 1;
    }
    return true;
}

bool string_table_reserve(struct string_table *table, size_t count, size_t bytes)
{
    return bytes < INT32_MAX && buffer_reserve(&table->bytes, bytes - table->bytes.size) &&
           ARRAY_RESERVE(table->entries, table->capacity, count) && reserve_buckets(table, count);
}

int string_table_intern(struct string_table *table, struct text text)
{
    uint32_t hash = text_hash(text);
    uint32_t found = table->count > 0 ? *bucket_of(table, text, hash) : 0;
    if (found)
        return (int)found - 1;
    if (!string_table_reserve(table, table->count + 1, table->bytes.size + text.size))
        return -ENOMEM;
    *bucket_of(table, text, hash) = (uint32_t)table->count + 1;
    table->entries[table->count] =
        (struct string_entry){(uint32_t)table->bytes.size, (uint32_t)text.size, hash};
    buffer_append(&table->bytes, text.data, text.size);
    return (int)table->count++;
}

void string_table_clear(struct string_table *table)
{
    /* Emptying only the buckets in use leaves a large, sparse table's pages untouched. Going
     * backwards keeps every remaining entry's probe path whole. */
    for (size_t index = table->count; index-- > 0;)
        *bucket_of(table, string_table_get(table, index), table->entries[index].hash) = 0;
    table->count = 0;
    table->stamp = 0;
    buffer_clear(&table->bytes);
}

void string_table_free(struct string_table *table)
{
    buffer_free(&table->bytes);
    free(table->entries);
    free(table->buckets);
    *table = (struct string_table){0};
}
