/* The ids of a session's names, with the recent ones kept in memory. */
#include "schema/writer/parts.h"

#define CACHE_BYTES (2 * MIB)
#define CACHE_COUNT (128 * KIB)

/* Emptying a full cache at once would make every use a miss for a job that goes through a few more
 * names than it holds, again and again. So it stays for this many misses to each name in it. */
enum {
    MISSES_PER_KEPT_NAME = 2
};

static int64_t stored_name_id(struct writer *writer, struct text category, struct text name)
{
    struct sql *sql = &writer->sql;
    int64_t id = SQL_INT(sql, 0, "SELECT name_id FROM names WHERE name = ? AND category = ?",
                         sql_text(name), sql_text(category));
    if (id != 0)
        return id;
    const struct batch_work *work = &writer->work;
    bool is_rolling = writer->retention.is_rolling;
    int64_t first_ts = work->batch ? work->from_ts : writer->last_ts;
    int64_t used_ts = uses_set_ahead(writer, work->batch ? (int64_t)work->batch->until + work->shift
                                                         : writer->last_ts);
    SQL_RUN(sql, "INSERT INTO names VALUES (NULL, ?, ?, ?, ?, 0)", sql_text(category),
            sql_text(name), is_rolling ? sql_int(first_ts) : sql_null(),
            is_rolling ? sql_int(used_ts) : sql_null());
    id = sqlite3_last_insert_rowid(sql->db);
    if (is_rolling)
        uses_note_new_name(writer, id, used_ts);
    return id;
}

void names_forget(struct name_cache *cache)
{
    string_table_free(&cache->keys);
    buffer_free(&cache->key);
    free(cache->ids);
    *cache = (struct name_cache){0};
}

static bool is_full(const struct name_cache *cache)
{
    return cache->keys.bytes.size > CACHE_BYTES || cache->keys.count >= CACHE_COUNT;
}

/* Without memory, the name is only looked up again. */
static void remember(struct name_cache *cache, int64_t id)
{
    size_t index = cache->keys.count;
    if (ARRAY_RESERVE(cache->ids, cache->capacity, index + 1) &&
        string_table_intern(&cache->keys, buffer_text(&cache->key)) >= 0)
        cache->ids[index] = id;
}

int64_t writer_name_id(struct writer *writer, struct text category, struct text name)
{
    struct name_cache *cache = &writer->name_cache;
    /* Both are valid UTF-8, which never holds this byte. */
    buffer_clear(&cache->key);
    buffer_append(&cache->key, category.data, category.size);
    buffer_append_byte(&cache->key, (char)0xff);
    buffer_append(&cache->key, name.data, name.size);
    if (!sql_check_memory(&writer->sql, !cache->key.failed))
        return 0;
    int index = string_table_find(&cache->keys, buffer_text(&cache->key));
    if (index >= 0)
        return cache->ids[index];
    int64_t id = stored_name_id(writer, category, name);
    if (!is_full(cache))
        remember(cache, id);
    else if (++cache->misses_while_full > MISSES_PER_KEPT_NAME * cache->keys.count)
        names_forget(cache);
    return id;
}
