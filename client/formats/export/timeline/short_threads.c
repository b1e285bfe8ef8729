#include "client/formats/export/timeline/short_threads.h"

enum {
    MANY_THREADS = 256,
    /* A thread keeps its own track if it lives for one part in this many of its process's time. */
    LONG_LIFE_SHARE = 4,
};

struct shared_track *track_pool_take(struct track_pool *pool, int64_t start, int64_t end)
{
    size_t index = 0;
    while (index < pool->count && pool->tracks[index].busy_until >= start)
        index++;
    if (index == pool->count &&
        !ARRAY_PUSH(pool->tracks, pool->capacity, pool->count, (struct shared_track){0}))
        return NULL;
    pool->tracks[index].busy_until = end;
    return &pool->tracks[index];
}

void track_pool_free(struct track_pool *pool)
{
    free(pool->tracks);
    *pool = (struct track_pool){0};
}

void short_threads_init(struct short_threads *threads, struct reader *reader,
                        const struct selection *window, const struct plan *spans)
{
    *threads = (struct short_threads){reader, window, spans, HASH_MAP_OF(struct track_pool)};
    /* Counted here, as GROUP BY would sort them all. */
    CLEANUP(hash_map_free) struct hash_map counts = HASH_MAP_OF(size_t);
    SQL_FOR_EACH (rows, &reader->sql,
                  "SELECT process_id FROM main.threads"
                  " WHERE start_ts < ?2 AND (end_ts IS NULL OR end_ts >= ?1)",
                  sql_int(window->from), sql_int(window->to)) {
        struct map_key key = MAP_KEY(sqlite3_column_int64(rows, 0), 0);
        size_t *count = hash_map_put(&counts, key);
        sql_check_memory(&reader->sql,
                         count && (++*count <= MANY_THREADS || hash_map_put(&threads->pools, key)));
    }
}

void short_threads_free(struct short_threads *threads)
{
    MAP_FOR_EACH (struct track_pool, pool, &threads->pools)
        track_pool_free(pool.value);
    hash_map_free(&threads->pools);
}

/* A thread's life and its spans are timed by different clocks, so either may go further. */
static void cover_spans(const struct plan *spans, int64_t process_id, int64_t thread_id,
                        int64_t *start, int64_t *end)
{
    size_t low = 0;
    for (size_t high = spans->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        const struct chunk_ref *ref = &spans->chunks[middle];
        if (ref->process_id == process_id ? ref->thread_id < thread_id
                                          : ref->process_id < process_id)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < spans->count && spans->chunks[low].thread_id == thread_id; low++) {
        *start = MIN(*start, spans->chunks[low].first_ts);
        *end = MAX(*end, spans->chunks[low].last_ts);
    }
}

struct shared_track *short_threads_find_track(struct short_threads *threads, int64_t process_id,
                                              int64_t thread_id, size_t *number)
{
    struct track_pool *pool = hash_map_get(&threads->pools, MAP_KEY(process_id, 0));
    if (!pool)
        return NULL;
    struct sql *sql = &threads->reader->sql;
    const struct selection *window = threads->window;
    SQL_ROWS row = SQL_QUERY(
        sql,
        "SELECT thread.start_ts, thread.end_ts FROM main.threads AS thread"
        " JOIN main.processes AS process USING (process_id) WHERE thread_id = ?1"
        " AND tid IS NOT own_pid AND (min(thread.end_ts, ?3) - max(thread.start_ts, ?2)) * ?4"
        " < min(last_ts, ?3) - max(process.start_ts, ?2)",
        sql_int(thread_id), sql_int(window->from), sql_int(window->to), sql_int(LONG_LIFE_SHARE));
    if (!sql_next(sql, row))
        return NULL;
    int64_t start = sqlite3_column_int64(row, 0);
    int64_t end = sqlite3_column_int64(row, 1);
    cover_spans(threads->spans, process_id, thread_id, &start, &end);
    struct shared_track *track = track_pool_take(pool, start, end);
    if (sql_check_memory(sql, track))
        *number = (size_t)(track - pool->tracks) + 1;
    return track;
}
