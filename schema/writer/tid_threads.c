#include "schema/writer/state.h"

#include "common/utf8.h"
#include "schema/rows/row_conditions.h"

#define MAX_REMEMBERED (64 * KIB)

/* A thread may call CUDA from its last destructors, after its end was recorded. */
#define AFTERLIFE SECOND

struct known_thread {
    int64_t id;
    int64_t until;
    bool is_only_seen;
};

static struct known_thread find(struct writer *writer, const struct process_state *process,
                                uint32_t tid, int64_t ts)
{
    SQL_RUN(
        &writer->sql,
        "UPDATE threads SET end_ts = NULL WHERE process_id = ? AND tid = ? AND source_id IS NULL"
        " AND end_ts IS NOT NULL",
        sql_int(process->id), sql_int(tid));
    SQL_ROWS row =
        SQL_QUERY(&writer->sql,
                  "SELECT thread_id, end_ts, " IS_ONLY_SEEN " FROM threads WHERE process_id = ?1"
                  " AND tid = ?2 AND (end_ts IS NULL OR end_ts + ?4 >= ?3)"
                  " ORDER BY coalesce(end_ts < ?3, 0), start_ts",
                  sql_int(process->id), sql_int(tid), sql_int(ts), sql_int(AFTERLIFE));
    if (!sql_next(&writer->sql, row))
        return (struct known_thread){0};
    bool has_ended = sqlite3_column_type(row, 1) != SQLITE_NULL;
    return (struct known_thread){sqlite3_column_int64(row, 0),
                                 has_ended ? sqlite3_column_int64(row, 1) : INT64_MAX,
                                 sqlite3_column_int(row, 2)};
}

static struct known_thread add(struct writer *writer, struct process_state *process, uint32_t tid,
                               int64_t ts, struct text name, bool is_only_seen)
{
    process->tid_threads.may_have_rows = true;
    int64_t id =
        SQL_INT(&writer->sql, 0,
                "INSERT INTO threads (process_id, pid, tid, name, start_ts, serial)"
                " VALUES (?, ?, ?, ?, ?, iif(?, -1, NULL)) RETURNING thread_id",
                sql_int(process->id), sql_int(process->pid), sql_int(tid),
                sql_repaired(utf8_cut(name, 256).kept), sql_int(ts), sql_int(is_only_seen));
    return (struct known_thread){id, INT64_MAX, is_only_seen};
}

static int64_t find_or_add(struct writer *writer, struct process_state *process, uint32_t tid,
                           int64_t ts, struct text name, bool is_only_seen)
{
    struct hash_map *threads = &process->tid_threads.known;
    if (tid == 0)
        return 0;
    struct known_thread *known = hash_map_get(threads, MAP_KEY(tid, 0));
    if (LIKELY(known && ts <= known->until && (is_only_seen || !known->is_only_seen)))
        return known->id;
    struct known_thread found = find(writer, process, tid, ts);
    if (found.id == 0)
        found = add(writer, process, tid, ts, name, is_only_seen);
    if (found.is_only_seen && !is_only_seen) {
        SQL_RUN(&writer->sql, "UPDATE threads SET serial = NULL WHERE thread_id = ?",
                sql_int(found.id));
        found.is_only_seen = false;
    }
    if (threads->count >= MAX_REMEMBERED)
        hash_map_free(threads);
    threads->value_size = sizeof found;
    known = check_allocated(writer, hash_map_put(threads, MAP_KEY(tid, 0)));
    if (known)
        *known = found;
    return found.id;
}

int64_t tid_thread_id(struct writer *writer, struct process_state *process, uint32_t tid,
                      int64_t ts, struct text name)
{
    return find_or_add(writer, process, tid, ts, name, false);
}

int64_t tid_thread_id_of_seen(struct writer *writer, struct process_state *process, uint32_t tid,
                              int64_t ts, struct text name)
{
    return find_or_add(writer, process, tid, ts, name, true);
}

void tid_thread_end(struct writer *writer, struct process_state *process, int64_t thread_id,
                    int64_t ts)
{
    struct sql *sql = &writer->sql;
    SQL_RUN(
        sql,
        "UPDATE threads SET end_ts = max(start_ts, ?) WHERE thread_id = ? AND source_id IS NULL",
        sql_int(ts), sql_int(thread_id));
    int64_t tid =
        SQL_INT(sql, 0, "SELECT tid FROM threads WHERE thread_id = ?", sql_int(thread_id));
    hash_map_remove(&process->tid_threads.known, MAP_KEY(tid, 0));
}

int64_t tid_thread_adopt(struct writer *writer, const struct process_state *process, int64_t tid)
{
    if (!process->tid_threads.may_have_rows)
        return 0;
    return SQL_INT(
        &writer->sql, 0,
        "SELECT thread_id FROM threads WHERE process_id = ? AND tid = ? AND source_id IS NULL",
        sql_int(process->id), sql_int(tid));
}
