/* Moving on the times of one job. What that costs is counted in rows of its own processes. */
#include "schema/writer/state.h"

/* A job gives up at least one part in so many of a stretch at a time. */
enum {
    SLICES = 32
};

/* ---- The books ---- */

/* `from` is where the session's own row for the reason ends. */
static void extend_loss(struct writer *writer, enum loss_id loss, int64_t from, int64_t process_id,
                        struct removal removal)
{
    struct sql *sql = &writer->sql;
    struct sql_value reason = sql_string(loss_reasons[loss].name);
    SQL_RUN(sql,
            "UPDATE losses SET dur = max(dur, ? - ts), events = events + ?"
            " WHERE " LOSS_IS_EXPIRY " AND reason = ? AND process_id = ?",
            sql_int(removal.until), sql_int(removal.events), reason, sql_int(process_id));
    if (sql_changes(sql) == 0)
        SQL_RUN(
            sql,
            "INSERT INTO losses SELECT ts, ?1 - ts, pid, ?2, ?3, process_id FROM (SELECT pid,"
            " process_id, min(max(start_ts, ?5), ?1) AS ts FROM processes WHERE process_id = ?4)",
            sql_int(removal.until), sql_int(removal.events), reason, sql_int(process_id),
            sql_int(from));
}

void share_note_dropped_detail(struct writer *writer, int64_t process_id, struct removal removal)
{
    if (removal.events > 0)
        extend_loss(writer, LOSS_OUTLINE_ONLY, writer->expiry.history_ts, process_id, removal);
}

static void note_dropped(struct writer *writer, const struct share *share, int64_t process_id,
                         int64_t events)
{
    extend_loss(writer, LOSS_EXPIRED, writer->expiry.outline_ts, process_id,
                (struct removal){events, share->outline_ts});
}

static void store_times(struct writer *writer, const struct share *share)
{
    SQL_RUN(&writer->sql,
            "UPDATE shares SET detail_ts = ?, history_ts = ?, outline_ts = ? WHERE share_id = ?",
            sql_int(share->detail_ts), sql_int(share->history_ts), sql_int(share->outline_ts),
            sql_int(share->id));
    expiry_store(writer, share->detail_ts,
                 share->history_ts > share->first_ts ? share->history_ts : 0,
                 share->outline_ts > share->first_ts ? share->outline_ts : 0);
    writer->expiry.share_to_clean = share->id;
    LIST_FOR_EACH (struct process_state, process, &writer->live.processes) {
        if (process->share.id == share->id)
            process->share = *share;
    }
}

void share_note_eviction(struct writer *writer, const struct share *share, int64_t process_id)
{
    struct sql *sql = &writer->sql;
    struct sql_value id = sql_int(process_id);
    int64_t from = MAX(SQL_INT(sql, 0, "SELECT start_ts FROM processes WHERE process_id = ?", id),
                       writer->time.start_ts);
    int64_t to = SQL_INT(sql, from, "SELECT used_ts FROM processes WHERE process_id = ?", id);
    CLEANUP(hash_map_free) struct hash_map removals = HASH_MAP_OF(struct removal);
    removals_add_losses(writer, &removals,
                        SQL_QUERY(sql,
                                  "DELETE FROM losses WHERE " LOSS_IS_EXPIRY
                                  " AND process_id = ?" RETURNING_LOSSES,
                                  id));
    removals_add_losses(writer, &removals,
                        SQL_QUERY(sql,
                                  "DELETE FROM losses WHERE ts BETWEEN ? AND ?"
                                  " AND process_id = ?" RETURNING_LOSSES,
                                  sql_int(MIN(from, share->cleared_ts)), sql_int(to), id));
    SQL_RUN(sql, "DELETE FROM errors WHERE ts BETWEEN ? AND ? AND process_id = ?", sql_int(from),
            sql_int(to), id);
    int64_t events = removals_events(&removals) + sql_changes(sql);
    SQL_RUN(sql,
            "UPDATE losses SET ts = min(ts, ?1), dur = max(ts + dur, ?2) - min(ts, ?1), events ="
            " events + ?3 WHERE " LOSS_IS_EXPIRY " AND process_id IS NULL AND reason = 'evicted'",
            sql_int(from), sql_int(to), sql_int(events));
    if (sql_changes(sql) == 0)
        SQL_RUN(sql, "INSERT INTO losses VALUES (?1, max(?2 - ?1, 0), NULL, ?3, 'evicted', NULL)",
                sql_int(from), sql_int(to), sql_int(events));
}

/* ---- Steps of maintenance ---- */

static void note_outlined(struct writer *writer, struct share *share, struct hash_map *removals)
{
    MAP_FOR_EACH (const struct removal, entry, removals)
        share_note_dropped_detail(writer, (int64_t)entry.key.first, *entry.value);
    /* Those are not of the outline that all share. */
    writer->references.new_outline_bytes = 0;
    store_times(writer, share);
}

static bool drop_history(struct writer *writer, struct share *share, int64_t before_ts)
{
    struct ending ending = {HASH_MAP_OF(struct removal)};
    bool has_ended = history_end(writer, share, before_ts, &ending);
    share->history_ts = ending.history_ts;
    if (has_ended)
        note_outlined(writer, share, &ending.removals);
    hash_map_free(&ending.removals);
    return has_ended;
}

static bool outline_detail(struct writer *writer, struct share *share, int64_t before_ts)
{
    if (drop_history(writer, share, MAX(before_ts, share->detail_ts)))
        return true;
    CLEANUP(stored_chunks_free) struct stored_chunks chunks = {0};
    int64_t to = chunks_list_oldest(writer, share, STAGE_DETAIL, before_ts, &chunks);
    to = CLAMP(to, share->detail_ts, writer->time.last_ts);
    if (chunks.count == 0 && to <= share->detail_ts)
        return false;
    CLEANUP(hash_map_free) struct hash_map removals = HASH_MAP_OF(struct removal);
    outline_replace_chunks(writer, &chunks, &removals);
    share->detail_ts = share->history_ts = MAX(to, share->detail_ts);
    note_outlined(writer, share, &removals);
    return true;
}

bool share_drop_detail(struct writer *writer, int64_t id, int64_t before_ts)
{
    struct share share = share_read(writer, id);
    if (history_length(writer) == 0)
        return outline_detail(writer, &share, before_ts);
    if (!history_take_detail(writer, &share, before_ts, &share.detail_ts))
        return false;
    writer->references.new_outline_bytes = 0;
    store_times(writer, &share);
    return true;
}

static bool drop_outline(struct writer *writer, struct share *share, int64_t before_ts)
{
    if (share->outline_ts >= share->history_ts)
        return false;
    share->outline_ts = MIN(before_ts, share->history_ts);
    store_times(writer, share);
    SQL_FOR_EACH (rows, &writer->sql,
                  "SELECT process_id FROM share_processes CROSS JOIN processes"
                  " USING (process_id) WHERE share_id = ? AND start_ts < ?",
                  sql_int(share->id), sql_int(share->outline_ts))
        note_dropped(writer, share, sqlite3_column_int64(rows, 0), 0);
    return true;
}

static int64_t part_of(int64_t from, int64_t to, double part)
{
    return from + MAX((int64_t)((double)(to - from) * part) + 1, MILLISECOND);
}

/* `end` is where its events end, and `part` how much of a stretch it gives up. */
static bool give_way(struct writer *writer, struct share *share, int64_t end, double part)
{
    int64_t bytes = share->detail_bytes + share->lasting_bytes;
    double outline_bytes = (double)(share->lasting_bytes - share_whole_bytes(share)) *
                           (double)(share->history_ts - share->outline_ts) /
                           (double)MAX(end - share->outline_ts, 1);
    int64_t outline_to = part_of(share->outline_ts, share->history_ts, part);
    int64_t history_to = MIN(part_of(share->history_ts, share->detail_ts, part), share->detail_ts);
    int64_t detail_to = MIN(part_of(share->detail_ts, end, part), end);
    if (outline_bytes > (double)expiry_outline_part(writer, bytes / OUTLINE_FRACTION) &&
        drop_outline(writer, share, outline_to))
        return true;
    if (part == 1)
        return outline_detail(writer, share, detail_to) || drop_outline(writer, share, outline_to);
    return history_thin_further(writer, share, bytes) ||
           (history_crowds_detail(writer, share, bytes) &&
            drop_history(writer, share, history_to)) ||
           share_drop_detail(writer, share->id, detail_to) || history_thin_latest(writer, share) ||
           drop_history(writer, share, history_to) || drop_history(writer, share, end) ||
           drop_outline(writer, share, outline_to);
}

bool share_pay(struct writer *writer, int64_t id)
{
    struct share share = share_read(writer, id);
    int64_t end = SQL_INT(&writer->sql, 0,
                          "SELECT max(coalesce(used_ts, ?)) + 1 FROM share_processes"
                          " CROSS JOIN processes USING (process_id) WHERE share_id = ?",
                          sql_int(writer->time.last_ts), sql_int(id));
    double bytes = (double)MAX(share.detail_bytes + share.lasting_bytes, 1);
    /* A small job that has ended is not worth many steps. */
    double part = end > writer->time.last_ts ? 0 : (double)writer->space.step_bytes / 4 / bytes;
    part = CLAMP(part, 1.0 / SLICES, 1);
    bool has_paid = give_way(writer, &share, end, part);
    for (bool has_more = has_paid && part == 1; has_more && !writer->sql.error;)
        has_more = share_clean_up(writer);
    return has_paid;
}

bool share_clean_up(struct writer *writer)
{
    if (writer->expiry.share_to_clean == HOST_SHARE)
        return false;
    struct share share = share_read(writer, writer->expiry.share_to_clean);
    if (share.cleared_ts < share.outline_ts) {
        CLEANUP(hash_map_free) struct hash_map removals = HASH_MAP_OF(struct removal);
        if (!expired_rows_delete(writer, &share, &removals))
            SQL_RUN(&writer->sql, "UPDATE shares SET cleared_ts = ? WHERE share_id = ?",
                    sql_int(share.outline_ts), sql_int(share.id));
        MAP_FOR_EACH (const struct removal, entry, &removals)
            note_dropped(writer, &share, (int64_t)entry.key.first, entry.value->events);
        return true;
    }
    if (garbage_collect(writer, &share))
        return true;
    writer->expiry.share_to_clean = HOST_SHARE;
    return false;
}
