/* Garbage collection of the names, threads and processes that references.c finds unused. */
#include "schema/writer/state.h"

#define OTHER_NAMES "(other names)"

enum {
    /* Of a share's names that are in use for less than this, the outline keeps so many a minute
     * apart. */
    SHORT_LIFE_MINUTES = 3,
    SHORT_LIVED_NAMES_KEPT = 1000,
    MAX_QUOTAS = 4096,
};

/* No chunk of each stretch ends before its floor. */
struct scope {
    struct writer *writer;
    const struct share *share; /* NULL for the whole session */
    int64_t detail_floor;
    int64_t outline_floor;
};

/* ---- Names ---- */

struct old_use {
    int64_t name_id;
    int64_t share_id;
    int64_t first_ts;
    int64_t used_ts;
    int64_t size;
};

#define OLD_USES                                                                                   \
    "SELECT name_id, share_id, own.first_ts, own.used_ts, length(name) + length(category) FROM"    \
    " name_uses AS own CROSS JOIN names USING (name_id) WHERE own.outline = ? AND own.used_ts < ?"

static bool find_old_use(const struct scope *scope, bool is_in_outline, struct old_use *use)
{
    struct sql *sql = &scope->writer->sql;
    struct sql_value floor = sql_int(is_in_outline ? scope->outline_floor : scope->detail_floor);
    SQL_ROWS row = scope->share
                       ? SQL_QUERY(sql, OLD_USES " AND share_id = ?", sql_int(is_in_outline), floor,
                                   sql_int(scope->share->id))
                       : SQL_QUERY(sql, OLD_USES, sql_int(is_in_outline), floor);
    if (!sql_next(sql, row))
        return false;
    *use = (struct old_use){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                            sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3),
                            sqlite3_column_int64(row, 4)};
    return true;
}

/* These take a minute, a name and a share. */
#define STATISTICS_OF_USE                                                                          \
    " FROM name_stats WHERE bucket_ts = ?1 AND name_id = ?2 AND ?3 IN (-1, " SHARE_OF(             \
        "name_stats") ")"

static void remove_use(struct writer *writer, const struct old_use *use, int64_t first_bucket)
{
    struct sql *sql = &writer->sql;
    struct sql_value name = sql_int(use->name_id);
    struct sql_value share = sql_int(use->share_id);
    for (int64_t bucket = first_bucket; bucket <= use->used_ts; bucket += STATS_BUCKET)
        SQL_RUN(sql, "DELETE" STATISTICS_OF_USE, sql_int(bucket), name, share);
    SQL_RUN(sql, "DELETE FROM name_uses WHERE name_id = ? AND share_id = ?", name, share);
    SQL_RUN(sql,
            "DELETE FROM names WHERE name_id = ?1"
            " AND NOT EXISTS (SELECT 1 FROM name_uses WHERE name_id = ?1)",
            name);
    references_forget_name(writer, use->share_id, use->name_id);
    share_remove_if_unused(writer, use->share_id);
}

static bool has_statistics(struct writer *writer, const struct old_use *use, int64_t first_bucket)
{
    bool has_any = false;
    for (int64_t bucket = first_bucket; bucket <= use->used_ts && !has_any; bucket += STATS_BUCKET)
        has_any = SQL_INT(&writer->sql, 0, "SELECT 1" STATISTICS_OF_USE, sql_int(bucket),
                          sql_int(use->name_id), sql_int(use->share_id));
    return has_any;
}

static bool may_keep_another(struct writer *writer, const struct old_use *use)
{
    struct quota {
        int64_t minute;
        int64_t used;
    };
    struct hash_map *quotas = &writer->references.quotas;
    if (quotas->count == 0 || quotas->count > MAX_QUOTAS) {
        hash_map_free(quotas);
        *quotas = HASH_MAP_OF(struct quota);
    }
    struct quota *quota = hash_map_put(quotas, MAP_KEY(use->share_id, 0));
    if (!sql_check_memory(&writer->sql, quota))
        return false;
    if (stats_bucket_of(use->used_ts) > quota->minute)
        *quota = (struct quota){stats_bucket_of(use->used_ts), 0};
    int64_t fitting = writer->space.outline_share / (64 * SMALL_ROW_BYTES);
    return quota->used++ < MIN(fitting, SHORT_LIVED_NAMES_KEPT);
}

static void fold_statistics(struct writer *writer, const struct old_use *use, int64_t first_bucket)
{
    int64_t other_id = names_find_or_add(writer, text_of("profd"), text_of(OTHER_NAMES));
    struct share share = share_read(writer, use->share_id);
    references_note_outline_name(writer, &share, other_id);
    for (int64_t bucket = first_bucket; bucket <= use->used_ts; bucket += STATS_BUCKET)
        SQL_RUN(&writer->sql,
                "INSERT INTO name_stats SELECT bucket_ts, ?4, process_id, count, total, self, min,"
                " max, histogram" STATISTICS_OF_USE SPAN_STATS_ADD_UP,
                sql_int(bucket), sql_int(use->name_id), sql_int(use->share_id), sql_int(other_id));
}

/* Its detail is gone. Returns the bytes by which the outline grows if it keeps the name. */
static int64_t retire_name(struct writer *writer, const struct old_use *use)
{
    int64_t first_bucket = stats_bucket_of(use->first_ts - SECOND);
    bool is_short_lived = use->used_ts - use->first_ts < SHORT_LIFE_MINUTES * MINUTE;
    bool is_counted = !is_short_lived || has_statistics(writer, use, first_bucket);
    if (!is_short_lived || (is_counted && may_keep_another(writer, use))) {
        SQL_RUN(&writer->sql, "UPDATE name_uses SET outline = 1 WHERE name_id = ? AND share_id = ?",
                sql_int(use->name_id), sql_int(use->share_id));
        return references_name_bytes(use->size);
    }
    if (is_counted)
        fold_statistics(writer, use, first_bucket);
    remove_use(writer, use, is_counted ? first_bucket : INT64_MAX);
    return 0;
}

/* A counter's name stays for its opening value, and is looked at again later. */
static void drop_outline_name(struct writer *writer, const struct old_use *use, int64_t floor)
{
    struct sql_value name = sql_int(use->name_id);
    struct sql_value share = sql_int(use->share_id);
    if (SQL_INT(&writer->sql, 0,
                "SELECT 1 FROM counter_openings WHERE name_id = ?"
                " AND ? IN (-1, " SHARE_OF("counter_openings") ")",
                name, share))
        SQL_RUN(&writer->sql, "UPDATE name_uses SET used_ts = ? WHERE name_id = ? AND share_id = ?",
                sql_int(floor + (writer->time.last_ts - floor) / 4), name, share);
    else
        remove_use(writer, use, stats_bucket_of(use->used_ts));
}

static void collect_names(const struct scope *scope)
{
    struct writer *writer = scope->writer;
    int64_t bytes = 0;
    struct old_use use;
    for (int64_t left = space_row_limit(&writer->space); left > 0; left--) {
        if (find_old_use(scope, false, &use))
            bytes += retire_name(writer, &use);
        else if (find_old_use(scope, true, &use))
            drop_outline_name(writer, &use, scope->outline_floor);
        else
            break;
    }
    if (bytes > 0 && !scope->share)
        expiry_add_names(writer, bytes);
}

/* ---- Threads ---- */

#define OLD_THREADS_OF(from, condition)                                                            \
    "SELECT thread_id FROM " from " WHERE outline = 0 AND max(end_ts, used_ts) < ?1" condition     \
    " UNION ALL SELECT thread_id FROM " from                                                       \
    " WHERE outline = 1 AND max(end_ts, used_ts) < ?2" condition
#define OLD_THREADS OLD_THREADS_OF("threads", "")
#define OLD_THREADS_OF_SHARE                                                                       \
    OLD_THREADS_OF(                                                                                \
        "share_processes CROSS JOIN threads INDEXED BY ended_threads USING (process_id)",          \
        " AND end_ts IS NOT NULL AND share_id = ?3")

static bool has_old_threads(const struct scope *scope)
{
    struct sql *sql = &scope->writer->sql;
    struct sql_value detail = sql_int(scope->detail_floor);
    struct sql_value outline = sql_int(scope->outline_floor);
    return scope->share
               ? SQL_INT(sql, 0, OLD_THREADS_OF_SHARE, detail, outline, sql_int(scope->share->id))
               : SQL_INT(sql, 0, OLD_THREADS, detail, outline);
}

static void collect_threads(const struct scope *scope)
{
    struct sql *sql = &scope->writer->sql;
    struct sql_value detail = sql_int(scope->detail_floor);
    struct sql_value outline = sql_int(scope->outline_floor);
    struct sql_value limit = sql_int(space_row_limit(&scope->writer->space));
    if (scope->share)
        SQL_RUN(sql, "DELETE FROM threads WHERE thread_id IN (" OLD_THREADS_OF_SHARE " LIMIT ?4)",
                detail, outline, sql_int(scope->share->id), limit);
    else
        SQL_RUN(sql, "DELETE FROM threads WHERE thread_id IN (" OLD_THREADS " LIMIT ?3)", detail,
                outline, limit);
}

/* ---- Processes ---- */

static void remove_process(const struct scope *scope, int64_t process_id)
{
    struct writer *writer = scope->writer;
    struct sql *sql = &writer->sql;
    struct sql_value id = sql_int(process_id);
    if (scope->share)
        share_note_eviction(writer, scope->share, process_id);
    SQL_RUN(sql, "DELETE FROM threads WHERE process_id = ?", id);
    SQL_RUN(sql, "DELETE FROM stretches WHERE process_id = ?", id);
    SQL_RUN(sql, "DELETE FROM gpu_status WHERE process_id = ?", id);
    SQL_RUN(sql, "DELETE FROM modules WHERE process_id = ?", id);
    SQL_RUN(sql, "DELETE FROM counter_marks WHERE process_id = ?", id);
    int64_t share_id = SQL_INT(
        sql, HOST_SHARE, "DELETE FROM share_processes WHERE process_id = ? RETURNING share_id", id);
    SQL_RUN(sql, "DELETE FROM processes WHERE process_id = ?", id);
    share_remove_if_unused(writer, share_id);
}

#define OLD_PROCESSES                                                                              \
    "(SELECT process_id FROM processes WHERE used_ts < ?1 ORDER BY used_ts, process_id LIMIT ?2)"
#define OLD_PROCESSES_OF_SHARE                                                                     \
    "(SELECT process_id FROM share_processes CROSS JOIN processes USING (process_id)"              \
    " WHERE used_ts < ?1 AND share_id = ?3 ORDER BY process_id LIMIT ?2)"

/* The statement is `start` and then a list of the processes that go next, at most so many. */
#define FOR_OLD_PROCESSES(scope, most, start)                                                      \
    ((scope)->share                                                                                \
         ? SQL_INT(&(scope)->writer->sql, 0, start OLD_PROCESSES_OF_SHARE,                         \
                   sql_int((scope)->outline_floor), sql_int(most), sql_int((scope)->share->id))    \
         : SQL_INT(&(scope)->writer->sql, 0, start OLD_PROCESSES, sql_int((scope)->outline_floor), \
                   sql_int(most)))

/* Their rows in tables that are not keyed by process go in one pass over each. */
static bool collect_processes(const struct scope *scope)
{
    if (FOR_OLD_PROCESSES(scope, 1, "SELECT * FROM ") == 0)
        return false;
    int64_t most = space_row_limit(&scope->writer->space) / 16;
    (void)FOR_OLD_PROCESSES(scope, most, "DELETE FROM sources WHERE process_id IN ");
    (void)FOR_OLD_PROCESSES(scope, most, "DELETE FROM counter_openings WHERE process_id IN ");
    /* The minutes before this one have been deleted. */
    (void)FOR_OLD_PROCESSES(scope, most,
                            "DELETE FROM name_stats WHERE bucket_ts < ?1"
                            " AND bucket_ts > ?1 - 120000000000 AND process_id IN ");
    for (int64_t id; most-- > 0 && (id = FOR_OLD_PROCESSES(scope, 1, "SELECT * FROM ")) != 0;)
        remove_process(scope, id);
    return true;
}

/* ---- All of them ---- */

static int64_t earliest_chunk_end(const struct scope *scope, int64_t stage)
{
    struct sql *sql = &scope->writer->sql;
    if (!scope->share)
        return SQL_INT(sql, INT64_MAX, "SELECT min(last_ts) FROM chunks WHERE outline = ?",
                       sql_int(stage));
    return SQL_INT(sql, INT64_MAX,
                   "SELECT min((SELECT min(last_ts) FROM chunks INDEXED BY chunks_by_process WHERE"
                   " process_id = own.process_id AND outline = ?)) FROM share_processes AS own"
                   " WHERE share_id = ?",
                   sql_int(stage), sql_int(scope->share->id));
}

bool garbage_collect(struct writer *writer, const struct share *share)
{
    struct scope scope = {writer, share, INT64_MAX, INT64_MAX};
    /* Times are set ahead, and a share whose processes are gone will not catch up with them. */
    if (!share || SQL_INT(&writer->sql, 0, "SELECT 1 FROM share_processes WHERE share_id = ?",
                          sql_int(share->id))) {
        int64_t first_detail = earliest_chunk_end(&scope, STAGE_DETAIL);
        int64_t first_outline = earliest_chunk_end(&scope, STAGE_OUTLINE);
        int64_t first_history = earliest_chunk_end(&scope, STAGE_HISTORY);
        scope.detail_floor = MIN(first_detail, share ? share->detail_ts : writer->expiry.detail_ts);
        scope.outline_floor = MIN(MIN(MIN(first_outline, first_history), scope.detail_floor),
                                  share ? share->outline_ts : writer->expiry.outline_ts);
    }
    struct old_use use;
    if (!find_old_use(&scope, false, &use) && !find_old_use(&scope, true, &use) &&
        !has_old_threads(&scope))
        return collect_processes(&scope);
    LIST_FOR_EACH (struct process_state, process, &writer->live.processes) {
        if (!share || process->share.id == share->id)
            references_hold_all(writer, process, scope.detail_floor);
    }
    collect_names(&scope);
    collect_threads(&scope);
    return true;
}
