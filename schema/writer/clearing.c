/* Removing the rows that are older than the outline of a session, or of one share of it. */
#include "schema/writer/upkeep.h"

#include "schema/rows/loss_reasons.h"

enum {
    MOST_OPENINGS = 16384,
    BUDGET_PER_OPENING = 4096,
};

/* ---- Counting by process ---- */

void gone_add(struct writer *writer, struct hash_map *gone, int64_t process_id, int64_t events,
              int64_t until)
{
    struct gone *entry = hash_map_put(gone, MAP_KEY(process_id, 0));
    if (entry)
        *entry = (struct gone){saturating_add(entry->events, events), MAX(entry->until, until)};
    sql_check_memory(&writer->sql, entry);
}

int64_t gone_events(const struct hash_map *gone)
{
    int64_t events = 0;
    size_t position = 0;
    for (const struct gone *entry; (entry = hash_map_next(gone, &position, NULL));)
        events = saturating_add(events, entry->events);
    return events;
}

/* ---- Clearing ---- */

struct clearing {
    struct writer *writer;
    struct hash_map *gone;
    struct sql_value share; /* NULL for all */
    struct sql_value from;  /* which spares a share the walk over the others' older rows */
    struct sql_value to;
    struct sql_value limit;
};

#define CLEARING_QUERY(clearing, statement, ...)                                                   \
    SQL_QUERY(&(clearing)->writer->sql, statement, (clearing)->share, (clearing)->from,            \
              (clearing)->to, (clearing)->limit, ##__VA_ARGS__)

#define IS_CLEARED(table) "(?1 IS NULL OR " SHARE_OF(table) " = ?1)"

static bool clear_chunks(const struct clearing *clearing, const struct share *share)
{
    struct writer *writer = clearing->writer;
    CLEANUP(stored_chunks_free) struct stored_chunks chunks = {0};
    CLEANUP(event_list_free) struct event_list samples = {0};
    chunks_list_oldest(writer, share, true, clearing->to.integer, &chunks);
    for (size_t index = 0; index < chunks.count; index++) {
        const struct stored_chunk *chunk = &chunks.items[index];
        if (kind_traits(chunk->track.kind)->is_level &&
            chunks_load(writer, chunk->track.kind, chunk->id, &samples))
            counter_marks_change(&writer->sql, chunk->track.process_id, &samples,
                                 MARKS_BECOME_OPENINGS);
        chunks_remove(writer, chunk->id);
        gone_add(writer, clearing->gone, chunk->track.process_id, chunk->events, 0);
    }
    return chunks.count > 0;
}

/* Each row is an event, and gives its process. */
static bool count_events(const struct clearing *clearing, sqlite3_stmt *removed)
{
    SQL_ROWS rows = removed;
    bool has_any = false;
    for (; sql_next(&clearing->writer->sql, rows); has_any = true)
        gone_add(clearing->writer, clearing->gone, sqlite3_column_int64(rows, 0), 1, 0);
    return has_any;
}

/* The step that a living process is in stays, however long that process has been silent. */
#define DELETE_STEPS(from, condition)                                                              \
    "DELETE FROM steps WHERE rowid IN (SELECT steps.rowid FROM " from                              \
    " CROSS JOIN processes USING (process_id) WHERE " condition " ts < ?3 AND ts + dur < ?3"       \
    " AND NOT (open AND used_ts IS NULL) LIMIT ?4) RETURNING process_id"

static bool clear_steps_and_errors(const struct clearing *clearing, const struct share *share)
{
    bool has_steps = count_events(
        clearing,
        share ? CLEARING_QUERY(clearing,
                               DELETE_STEPS("share_processes CROSS JOIN steps USING (process_id)",
                                            "share_id = ?1 AND"))
              : CLEARING_QUERY(clearing, DELETE_STEPS("steps", "")));
    bool has_errors = count_events(
        clearing,
        CLEARING_QUERY(clearing, "DELETE FROM errors WHERE rowid IN (SELECT rowid FROM errors"
                                 " WHERE ts >= ?2 AND ts < ?3 AND " IS_CLEARED(
                                     "errors") " LIMIT ?4) RETURNING process_id"));
    return has_steps || has_errors;
}

bool gone_add_losses(struct writer *writer, struct hash_map *gone, sqlite3_stmt *removed)
{
    SQL_ROWS rows = removed;
    bool has_any = false;
    int64_t lost = 0;
    for (; sql_next(&writer->sql, rows); has_any = true) {
        gone_add(writer, gone, sqlite3_column_int64(rows, 0), sqlite3_column_int64(rows, 1), 0);
        lost = saturating_add(lost, sqlite3_column_int64(rows, 2));
    }
    if (lost > 0)
        SQL_SET_META(&writer->sql, "lost_and_expired",
                     sql_int(saturating_add(SQL_META(&writer->sql, "lost_and_expired", 0), lost)));
    return has_any;
}

/* The rows that tell of expiry itself go only when a wider one takes them in. */
static bool clear_losses(const struct clearing *clearing)
{
    return gone_add_losses(
        clearing->writer, clearing->gone,
        CLEARING_QUERY(
            clearing,
            "DELETE FROM losses WHERE rowid IN (SELECT rowid FROM losses"
            " WHERE ts >= ?2 AND ts < ?3 AND ts + dur < ?3 AND (NOT " LOSS_IS_EXPIRY
            " OR (?1 IS NULL AND (process_id IS NOT NULL OR reason = 'evicted'))) AND " IS_CLEARED(
                "losses") " LIMIT ?4)" RETURNING_LOSSES));
}

static bool clear_statistics(const struct clearing *clearing)
{
    struct sql *sql = &clearing->writer->sql;
    sql_first_int(sql,
                  CLEARING_QUERY(clearing,
                                 "DELETE FROM name_stats WHERE (bucket_ts, name_id, process_id) IN"
                                 " (SELECT bucket_ts, name_id, process_id FROM name_stats WHERE"
                                 " bucket_ts > ?2 - ?5 AND bucket_ts <= ?3 - ?5 AND " IS_CLEARED(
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
            sql_int(MIN(MIN(excess, payer->amount / 2 + 1), upkeep_row_limit(writer))));
    return sql_changes(sql) > 0;
}

bool clear_dropped_rows(struct writer *writer, const struct share *share, struct hash_map *gone)
{
    const struct clearing clearing = {
        writer,
        gone,
        share ? sql_int(share->id) : sql_null(),
        sql_int(share ? share->cleared_ts : 0),
        sql_int(share ? share->outline_ts : writer->reach.outline_ts),
        sql_int(upkeep_row_limit(writer)),
    };
    if (clear_chunks(&clearing, share) || clear_steps_and_errors(&clearing, share))
        return true;
    SQL_RUN(&writer->sql,
            "DELETE FROM wall_clock WHERE ts < (SELECT max(ts) FROM wall_clock WHERE ts <= ?)",
            sql_int(writer->reach.outline_ts));
    bool has_statistics = clear_statistics(&clearing);
    bool has_losses = clear_losses(&clearing);
    return limit_openings(writer) || has_statistics || has_losses;
}
