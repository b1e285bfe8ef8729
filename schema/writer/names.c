/* The ids of a session's names, with the recent ones kept in memory. */
#include "schema/writer/state.h"

/* A name weighs its bytes, but no less than this. One process may fill half of the cache. */
#define LEAST_WEIGHT ((size_t)16)
#define CACHE_WEIGHT (4 * MIB)

/* Emptying a full cache at once would make every use a miss for a job that goes through a few more
 * names than it holds, again and again. So it stays for this many misses to each name in it. */
enum {
    MISSES_PER_KEPT_NAME = 2
};

int64_t names_find_or_add(struct writer *writer, struct text category, struct text name)
{
    struct sql *sql = &writer->sql;
    int64_t id = SQL_INT(sql, 0, "SELECT name_id FROM names WHERE name = ? AND category = ?",
                         sql_text(name), sql_text(category));
    if (id != 0)
        return id;
    SQL_RUN(sql, "INSERT INTO names (category, name) VALUES (?, ?)", sql_text(category),
            sql_text(name));
    return sqlite3_last_insert_rowid(sql->db);
}

void names_forget(struct writer *writer)
{
    struct name_cache *cache = &writer->name_cache;
    string_table_free(&cache->keys);
    buffer_free(&cache->key);
    free(cache->ids);
    *cache = (struct name_cache){0};
    LIST_FOR_EACH (struct process_state, process, &writer->live.processes)
        process->cached_name_weight = 0;
}

/* Without memory, the name is only looked up again. */
static void remember(struct writer *writer, struct process_state *user, int64_t id)
{
    struct name_cache *cache = &writer->name_cache;
    size_t index = cache->keys.count;
    if (cache->weight > CACHE_WEIGHT || user->cached_name_weight > CACHE_WEIGHT / 2) {
        if (++cache->refusals > MISSES_PER_KEPT_NAME * index)
            names_forget(writer);
    } else if (ARRAY_RESERVE(cache->ids, cache->capacity, index + 1) &&
               string_table_intern(&cache->keys, buffer_text(&cache->key)) >= 0) {
        cache->ids[index] = id;
        cache->weight += MAX(cache->key.size, LEAST_WEIGHT);
        user->cached_name_weight += MAX(cache->key.size, LEAST_WEIGHT);
    }
}

static bool is_key_of(struct text key, struct text category, struct text name)
{
    return key.size == category.size + 1 + name.size && key.data[category.size] == (char)0xff &&
           equal_short(key.data + category.size + 1, name) && equal_short(key.data, category);
}

/* For a few words from either end of the name, where names differ most. */
static uint32_t *guess_for(struct name_cache *cache, struct text name)
{
    uint64_t words[3] = {0};
    if (name.size >= sizeof *words) {
        memcpy(&words[0], name.data, sizeof *words);
        memcpy(&words[1], name.data + (name.size - sizeof *words) / 2, sizeof *words);
        memcpy(&words[2], name.data + name.size - sizeof *words, sizeof *words);
    } else {
        memcpy(words, name.data, name.size);
    }
    uint64_t hash = words[0] * 0x9e3779b97f4a7c15U + words[1] * 0xc2b2ae3d27d4eb4fU + words[2];
    return &cache->guesses[(hash ^ hash >> 32) * 0xd6e8feb86659fd93U >> (64 - NAME_GUESS_BITS)];
}

/* A quick try, as every batch brings its names again. */
static int64_t recall(struct writer *writer, const struct process_state *user, struct text category,
                      struct text name)
{
    struct name_cache *cache = &writer->name_cache;
    uint32_t index = *guess_for(cache, name);
    return index < cache->keys.count &&
                   is_key_of(string_table_get(&cache->keys, index), category, name) &&
                   references_note_name(writer, user, cache->ids[index])
               ? cache->ids[index]
               : 0;
}

int64_t writer_name_id(struct writer *writer, struct process_state *user, struct text category,
                       struct text name)
{
    struct name_cache *cache = &writer->name_cache;
    int64_t recalled = recall(writer, user, category, name);
    if (LIKELY(recalled != 0))
        return recalled;
    /* Both are valid UTF-8, which never holds this byte. */
    buffer_clear(&cache->key);
    buffer_append(&cache->key, category.data, category.size);
    buffer_append_byte(&cache->key, (char)0xff);
    buffer_append(&cache->key, name.data, name.size);
    if (!sql_check_memory(&writer->sql, !cache->key.failed))
        return 0;
    int index = string_table_find(&cache->keys, buffer_text(&cache->key));
    *guess_for(cache, name) = index >= 0 ? (uint32_t)index : (uint32_t)cache->keys.count;
    /* A name that expires stays in the cache, so that one job's expiry does not slow the others. */
    if (index >= 0 && references_note_name(writer, user, cache->ids[index]))
        return cache->ids[index];
    int64_t id = names_find_or_add(writer, category, name);
    references_note_name(writer, user, id);
    if (index >= 0)
        cache->ids[index] = id;
    else
        remember(writer, user, id);
    return id;
}
