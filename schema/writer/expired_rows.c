/* Removing the rows that are older than the outline of a session, or of one share of it. */
#include "schema/writer/state.h"

enum {
    MOST_OPENINGS = 16384,
    BUDGET_PER_OPENING = 4096,
};

/* ---- Counting by process ---- */

void removals_add(struct writer *writer, struct hash_map *removals, int64_t process_id,
                  int64_t events, int64_t until)
{
    struct removal *entry = check_allocated(writer, hash_map_put(removals, MAP_KEY(process_id, 0)));
    if (entry)
        *entry = (struct removal){saturating_add(entry->events, events), MAX(entry->until, until)};
}

int64_t removals_events(const struct hash_map *removals)
{
    int64_t events = 0;
    MAP_FOR_EACH (const struct removal, entry, removals)
        events = saturating_add(events, entry.value->events);
    return events;
}

/* ---- Deleting ---- */

struct deletion {
    struct writer *writer;
    struct hash_map *removals;
    struct sql_value share; /* NULL for all */
    struct sql_value from;  /* which spares a share the walk over the others' older rows */
    struct sql_value to;
    struct sql_value limit;
};

#define DELETION_QUERY(deletion, statement, ...)                                                   \
    SQL_QUERY(&(deletion)->writer->sql, statement, (deletion)->share, (deletion)->from,            \
              (deletion)->to, (deletion)->limit, ##__VA_ARGS__)

#define IS_OF_SHARE(table) "(?1 IS NULL OR " SHARE_OF(table) " = ?1)"

static bool delete_chunks(const struct deletion *deletion, const struct share *share)
{
    struct writer *writer = deletion->writer;
    CLEANUP(stored_chunks_free) struct stored_chunks chunks = {0};
    CLEANUP(event_list_free) struct event_list samples = {0};
    chunks_list_oldest(writer, share, STAGE_OUTLINE, deletion->to.integer, &chunks);
    for (size_t index = 0; index < chunks.count; index++) {
        const struct stored_chunk *chunk = &chunks.items[index];
        if (kind_traits(chunk->track.kind)->is_level &&
            chunks_load(writer, chunk->track.kind, chunk->id, &samples))
            counter_marks_change(&writer->sql, chunk->track.process_id, &samples,
                                 MARKS_BECOME_OPENINGS);
        chunks_remove(writer, chunk->id);
        removals_add(writer, deletion->removals, chunk->track.process_id, chunk->events, 0);
    }
    return chunks.count > 0;
}

/* Each row is an event, and gives its process. */
static bool count_events(const struct deletion *deletion, sqlite3_stmt *removed)
{
    SQL_ROWS rows = removed;
    bool has_any = false;
    for (; sql_next(&deletion->writer->sql, rows); has_any = true)
        removals_add(deletion->writer, deletion->removals, sqlite3_column_int64(rows, 0), 1, 0);
    return has_any;
}

/* The step that a living process is in stays, however long that process has been silent. */
#define DELETE_STEPS(from, condition)                                                              \
    "DELETE FROM steps WHERE rowid IN (SELECT steps.rowid FROM " from                              \
    " CROSS JOIN processes USING (process_id) WHERE " condition " ts < ?3 AND ts + dur < ?3"       \
    " AND NOT (open AND used_ts IS NULL) LIMIT ?4) RETURNING process_id"

static bool delete_steps_and_errors(const struct deletion *deletion, const struct share *share)
{
    bool has_steps = count_events(
        deletion,
        share ? DELETION_QUERY(deletion,
                               DELETE_STEPS("share_processes CROSS JOIN steps USING (process_id)",
                                            "share_id = ?1 AND"))
              : DELETION_QUERY(deletion, DELETE_STEPS("steps", "")));
    bool has_errors = count_events(
        deletion,
        DELETION_QUERY(deletion, "DELETE FROM errors WHERE rowid IN (SELECT rowid FROM errors"
                                 " WHERE ts >= ?2 AND ts < ?3 AND " IS_OF_SHARE(
                                     "errors") " LIMIT ?4) RETURNING process_id"));
    return has_steps || has_errors;
}

bool removals_add_losses(struct writer *writer, struct hash_map *removals, sqlite3_stmt *removed)
{
    SQL_ROWS rows = removed;
    bool has_any = false;
    int64_t lost = 0;
    for (; sql_next(&writer->sql, rows); has_any = true) {
        int64_t events = sqlite3_column_int64(rows, 1);
        bool were_kept =
            loss_reason_named(sql_column_text(rows, 2).data)->traits & LOSS_KEEPS_EVENTS;
        removals_add(writer, removals, sqlite3_column_int64(rows, 0), were_kept ? 0 : events, 0);
        lost = saturating_add(lost, sqlite3_column_int(rows, 3) ? events : 0);
    }
    if (lost > 0)
        SQL_SET_META(&writer->sql, "lost_and_expired",
                     sql_int(saturating_add(SQL_META(&writer->sql, "lost_and_expired", 0), lost)));
    return has_any;
}

/* The rows that tell of expiry itself go only when a wider one takes them in. */
static bool delete_losses(const struct deletion *deletion)
{
    return removals_add_losses(
        deletion->writer, deletion->removals,
        DELETION_QUERY(
            deletion,
            "DELETE FROM losses WHERE rowid IN (SELECT rowid FROM losses"
            " WHERE ts >= ?2 AND ts < ?3 AND ts + dur < ?3 AND (NOT " LOSS_IS_EXPIRY
            " OR (?1 IS NULL AND (process_id IS NOT NULL OR reason = 'evicted')))"
            " AND reason != 'thinned' AND " IS_OF_SHARE("losses") " LIMIT ?4)" RETURNING_LOSSES));
}

static bool delete_statistics(const struct deletion *deletion)
{
    struct sql *sql = &deletion->writer->sql;
    sql_first_int(sql,
                  DELETION_QUERY(deletion,
                                 "DELETE FROM name_stats WHERE (bucket_ts, name_id, process_id) IN"
                                 " (SELECT bucket_ts, name_id, process_id FROM name_stats WHERE"
                                 " bucket_ts > ?2 - ?5 AND bucket_ts <= ?3 - ?5 AND " IS_OF_SHARE(
                                     "name_stats") " LIMIT 8 * ?4)",
                                 sql_int(STATS_BUCKET)),
                  0);
    return sql_changes(sql) > 0;
}

/* A program may make up counters without end, and each would keep its last value for ever. */
static bool limit_openings(struct writer *writer)
{
    struct sql *sql = &writer->sql;
    int64_t excess = SQL_INT(sql, 0, "SELECT count(*) FROM counter_openings") -
                     MIN(writer->space.file_limit / BUDGET_PER_OPENING, MOST_OPENINGS);
    if (excess <= 0)
        return false;
    AUTO_FREE struct consumer *all = NULL;
    size_t count = 0;
    size_t capacity = 0;
    SQL_ROWS rows = SQL_QUERY(sql, "SELECT uid, share_id, process_id, count(*) FROM"
                                   " counter_openings LEFT JOIN share_processes USING (process_id)"
                                   " LEFT JOIN shares USING (share_id) GROUP BY process_id");
    while (sql_next(sql, rows) && sql_check_memory(sql, ARRAY_RESERVE(all, capacity, count + 1))) {
        for (int level = 0; level < CONSUMER_LEVELS; level++)
            all[count].keys[level] = (uint64_t)sqlite3_column_int64(rows, level);
        all[count].id = all[count].since = sqlite3_column_int64(rows, 2);
        all[count++].amount = sqlite3_column_int64(rows, 3);
    }
    consumers_sort(all, count);
    const struct consumer *payer = consumers_choose_payer(all, count);
    if (!payer)
        return false;
    SQL_RUN(sql,
            "DELETE FROM counter_openings WHERE process_id = ?1 AND name_id IN (SELECT name_id"
            " FROM counter_openings WHERE process_id = ?1 ORDER BY ts LIMIT ?2)",
            sql_int(payer->id),
            sql_int(MIN(MIN(excess, payer->amount / 2 + 1), space_row_limit(&writer->space))));
    return sql_changes(sql) > 0;
}

bool expired_rows_delete(struct writer *writer, const struct share *share,
                         struct hash_map *removals)
{
    const struct deletion deletion = {
        writer,
        removals,
        share ? sql_int(share->id) : sql_null(),
        sql_int(share ? share->cleared_ts : 0),
        sql_int(share ? share->outline_ts : writer->expiry.outline_ts),
        sql_int(space_row_limit(&writer->space)),
    };
    if (delete_chunks(&deletion, share) || delete_steps_and_errors(&deletion, share))
        return true;
    SQL_RUN(&writer->sql,
            "DELETE FROM wall_clock WHERE ts < (SELECT max(ts) FROM wall_clock WHERE ts <= ?)",
            sql_int(writer->expiry.outline_ts));
    bool has_statistics = delete_statistics(&deletion);
    bool has_losses = delete_losses(&deletion);
    return limit_openings(writer) || has_statistics || has_losses;
}
