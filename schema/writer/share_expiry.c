/* Moving on the two times of one job. What that costs is counted in rows of its own processes. */
#include "schema/writer/upkeep.h"

#include "schema/rows/loss_reasons.h"

/* A job gives up at least one part in so many of a stretch at a time. */
enum {
    SLICES = 32
};

/* ---- The books ---- */

/* `from` is where the session's own row for the reason ends. */
static void extend_loss(struct writer *writer, const char *reason, int64_t from, int64_t process_id,
                        struct gone gone)
{
    struct sql *sql = &writer->sql;
    SQL_RUN(sql,
            "UPDATE losses SET dur = max(dur, ? - ts), events = events + ?"
            " WHERE " LOSS_IS_EXPIRY " AND reason = ? AND process_id = ?",
            sql_int(gone.until), sql_int(gone.events), sql_string(reason), sql_int(process_id));
    if (sql_changes(sql) == 0)
        SQL_RUN(
            sql,
            "INSERT INTO losses SELECT ts, ?1 - ts, pid, ?2, ?3, process_id FROM (SELECT pid,"
            " process_id, min(max(start_ts, ?5), ?1) AS ts FROM processes WHERE process_id = ?4)",
            sql_int(gone.until), sql_int(gone.events), sql_string(reason), sql_int(process_id),
            sql_int(from));
}

void share_note_thinned(struct writer *writer, int64_t process_id, struct gone gone)
{
    if (gone.events > 0)
        extend_loss(writer, "outline_only", writer->reach.detail_ts, process_id, gone);
}

static void note_dropped(struct writer *writer, const struct share *share, int64_t process_id,
                         int64_t events)
{
    extend_loss(writer, "expired", writer->reach.outline_ts, process_id,
                (struct gone){events, share->outline_ts});
}

static void store_reach(struct writer *writer, const struct share *share)
{
    SQL_RUN(&writer->sql, "UPDATE shares SET detail_ts = ?, outline_ts = ? WHERE share_id = ?",
            sql_int(share->detail_ts), sql_int(share->outline_ts), sql_int(share->id));
    upkeep_store_reach(writer, share->detail_ts,
                       share->outline_ts > share->first_ts ? share->outline_ts : 0);
    writer->reach.untidy_share = share->id;
    LIST_FOR_EACH (struct process_state, process, &writer->processes) {
        if (process->share.id == share->id)
            process->share = *share;
    }
}

void share_note_eviction(struct writer *writer, const struct share *share, int64_t process_id)
{
    struct sql *sql = &writer->sql;
    struct sql_value id = sql_int(process_id);
    int64_t from = MAX(SQL_INT(sql, 0, "SELECT start_ts FROM processes WHERE process_id = ?", id),
                       writer->start_ts);
    int64_t to = SQL_INT(sql, from, "SELECT used_ts FROM processes WHERE process_id = ?", id);
    CLEANUP(hash_map_free) struct hash_map gone = HASH_MAP_OF(struct gone);
    gone_add_losses(writer, &gone,
                    SQL_QUERY(sql,
                              "DELETE FROM losses WHERE " LOSS_IS_EXPIRY
                              " AND process_id = ?" RETURNING_LOSSES,
                              id));
    gone_add_losses(writer, &gone,
                    SQL_QUERY(sql,
                              "DELETE FROM losses WHERE ts BETWEEN ? AND ?"
                              " AND process_id = ?" RETURNING_LOSSES,
                              sql_int(MIN(from, share->cleared_ts)), sql_int(to), id));
    SQL_RUN(sql, "DELETE FROM errors WHERE ts BETWEEN ? AND ? AND process_id = ?", sql_int(from),
            sql_int(to), id);
    int64_t events = gone_events(&gone) + sql_changes(sql);
    SQL_RUN(sql,
            "UPDATE losses SET ts = min(ts, ?1), dur = max(ts + dur, ?2) - min(ts, ?1), events ="
            " events + ?3 WHERE " LOSS_IS_EXPIRY " AND process_id IS NULL AND reason = 'evicted'",
            sql_int(from), sql_int(to), sql_int(events));
    if (sql_changes(sql) == 0)
        SQL_RUN(sql, "INSERT INTO losses VALUES (?1, max(?2 - ?1, 0), NULL, ?3, 'evicted', NULL)",
                sql_int(from), sql_int(to), sql_int(events));
}

/* ---- Steps of upkeep ---- */

bool share_thin_detail(struct writer *writer, int64_t id, int64_t before_ts)
{
    struct share share = share_read(writer, id);
    CLEANUP(stored_chunks_free) struct stored_chunks chunks = {0};
    int64_t to = chunks_list_oldest(writer, &share, false, before_ts, &chunks);
    to = CLAMP(to, share.detail_ts, writer->last_ts);
    if (chunks.count == 0 && to <= share.detail_ts)
        return false;
    CLEANUP(hash_map_free) struct hash_map gone = HASH_MAP_OF(struct gone);
    thin_chunks(writer, &chunks, &gone);
    size_t position = 0;
    struct map_key key;
    for (const struct gone *entry; (entry = hash_map_next(&gone, &position, &key));)
        share_note_thinned(writer, (int64_t)key.first, *entry);
    /* Those are not of the outline that all share. */
    writer->uses.new_outline_bytes = 0;
    share.detail_ts = MAX(to, share.detail_ts);
    store_reach(writer, &share);
    return true;
}

static bool drop_outline(struct writer *writer, struct share *share, int64_t before_ts)
{
    if (share->outline_ts >= share->detail_ts)
        return false;
    share->outline_ts = MIN(before_ts, share->detail_ts);
    store_reach(writer, share);
    SQL_ROWS rows = SQL_QUERY(&writer->sql,
                              "SELECT process_id FROM share_processes CROSS JOIN processes"
                              " USING (process_id) WHERE share_id = ? AND start_ts < ?",
                              sql_int(share->id), sql_int(share->outline_ts));
    while (sql_next(&writer->sql, rows))
        note_dropped(writer, share, sqlite3_column_int64(rows, 0), 0);
    return true;
}

static int64_t part_of(int64_t from, int64_t to, double part)
{
    return from + MAX((int64_t)((double)(to - from) * part) + 1, MILLISECOND);
}

bool share_pay(struct writer *writer, int64_t id)
{
    struct share share = share_read(writer, id);
    int64_t end = SQL_INT(&writer->sql, 0,
                          "SELECT max(coalesce(used_ts, ?)) + 1 FROM share_processes"
                          " CROSS JOIN processes USING (process_id) WHERE share_id = ?",
                          sql_int(writer->last_ts), sql_int(id));
    double bytes = (double)MAX(share.detail_bytes + share.lasting_bytes, 1);
    /* A small job that has ended is not worth many steps. */
    double part = end > writer->last_ts ? 0 : (double)writer->space.step_bytes / 4 / bytes;
    part = CLAMP(part, 1.0 / SLICES, 1);
    double outline_bytes = (double)share.lasting_bytes *
                           (double)(share.detail_ts - share.outline_ts) /
                           (double)MAX(end - share.outline_ts, 1);
    int64_t outline_to = part_of(share.outline_ts, share.detail_ts, part);
    bool has_paid =
        (outline_bytes > bytes / OUTLINE_FRACTION && drop_outline(writer, &share, outline_to)) ||
        share_thin_detail(writer, id, MIN(part_of(share.detail_ts, end, part), end)) ||
        drop_outline(writer, &share, outline_to);
    for (bool has_more = has_paid && part == 1; has_more && !writer->sql.error;)
        has_more = share_tidy(writer);
    return has_paid;
}

bool share_tidy(struct writer *writer)
{
    if (writer->reach.untidy_share == HOST_SHARE)
        return false;
    struct share share = share_read(writer, writer->reach.untidy_share);
    if (share.cleared_ts < share.outline_ts) {
        CLEANUP(hash_map_free) struct hash_map gone = HASH_MAP_OF(struct gone);
        if (!clear_dropped_rows(writer, &share, &gone))
            SQL_RUN(&writer->sql, "UPDATE shares SET cleared_ts = ? WHERE share_id = ?",
                    sql_int(share.outline_ts), sql_int(share.id));
        size_t position = 0;
        struct map_key key;
        for (const struct gone *entry; (entry = hash_map_next(&gone, &position, &key));)
            note_dropped(writer, &share, (int64_t)key.first, entry->events);
        return true;
    }
    if (uses_sweep(writer, &share))
        return true;
    writer->reach.untidy_share = HOST_SHARE;
    return false;
}
