/* Moving on the times that hold for all of a rolling session, and counting what that costs. */
#include "schema/writer/state.h"

/* The outline expires in about this many parts, by its time and by its size. */
enum {
    OUTLINE_PARTS = 64
};

/* ---- The books ---- */

void expiry_load(struct writer *writer)
{
    struct expiry *expiry = &writer->expiry;
    expiry->whole_detail_ts = SQL_META(&writer->sql, "detail_ts", writer->time.start_ts);
    expiry->whole_outline_ts = SQL_META(&writer->sql, "outline_ts", writer->time.start_ts);
    expiry->detail_ts = SQL_META(&writer->sql, "first_detail_ts", expiry->whole_detail_ts);
    expiry->outline_ts = SQL_META(&writer->sql, "first_outline_ts", expiry->whole_outline_ts);
    expiry->whole_history_ts = SQL_META(&writer->sql, "history_ts", expiry->whole_detail_ts);
    expiry->history_ts = SQL_META(&writer->sql, "first_history_ts", expiry->detail_ts);
    expiry->has_dropped_rows = expiry->outline_ts > writer->time.start_ts;
}

void expiry_store(struct writer *writer, int64_t detail_ts, int64_t history_ts, int64_t outline_ts)
{
    struct sql *sql = &writer->sql;
    struct expiry *expiry = &writer->expiry;
    expiry->whole_detail_ts = MAX(expiry->whole_detail_ts, detail_ts);
    expiry->whole_history_ts = MAX(expiry->whole_history_ts, history_ts);
    expiry->whole_outline_ts = MAX(expiry->whole_outline_ts, outline_ts);
    SQL_SET_META(sql, "detail_ts", sql_int(expiry->whole_detail_ts));
    SQL_SET_META(sql, "history_ts", sql_int(expiry->whole_history_ts));
    SQL_SET_META(sql, "outline_ts", sql_int(expiry->whole_outline_ts));
    SQL_SET_META(sql, "first_detail_ts", sql_int(expiry->detail_ts));
    SQL_SET_META(sql, "first_history_ts", sql_int(expiry->history_ts));
    SQL_SET_META(sql, "first_outline_ts", sql_int(expiry->outline_ts));
    SQL_SET_META(sql, "expiries", sql_int(SQL_META(sql, "expiries", 0) + 1));
}

static void add_to_expired(struct writer *writer, int64_t events)
{
    struct sql *sql = &writer->sql;
    int64_t earlier = SQL_INT(sql, 0,
                              "DELETE FROM losses WHERE ts = ? AND reason = 'expired'"
                              " AND process_id IS NULL RETURNING events",
                              sql_int(writer->time.start_ts));
    SQL_RUN(sql, "INSERT INTO losses VALUES (?, ?, NULL, ?, 'expired', NULL)",
            sql_int(writer->time.start_ts),
            sql_int(writer->expiry.outline_ts - writer->time.start_ts),
            sql_int(saturating_add(earlier, events)));
}

static void store_times(struct writer *writer, int64_t earlier_outline_ts)
{
    struct sql *sql = &writer->sql;
    expiry_store(writer, writer->expiry.detail_ts, writer->expiry.history_ts,
                 writer->expiry.outline_ts);
    SQL_RUN(sql,
            "DELETE FROM losses WHERE ts = ? AND reason = 'outline_only' AND process_id IS NULL",
            sql_int(earlier_outline_ts));
    SQL_RUN(sql,
            "INSERT INTO losses SELECT ?1, ?2 - ?1, NULL, events, 'outline_only', NULL"
            " FROM (SELECT sum(events) AS events FROM outline_parts) WHERE events IS NOT NULL",
            sql_int(writer->expiry.outline_ts), sql_int(writer->expiry.history_ts));
}

int64_t expiry_first_part_end(struct writer *writer)
{
    return SQL_INT(&writer->sql, INT64_MAX, "SELECT min(to_ts) FROM outline_parts");
}

int64_t expiry_outline_bytes(struct writer *writer)
{
    return SQL_INT(&writer->sql, 0, "SELECT sum(bytes) FROM outline_parts");
}

int64_t expiry_outline_part(const struct writer *writer, int64_t usual_bytes)
{
    return history_length(writer) > 0 ? usual_bytes / 2 : usual_bytes;
}

static bool can_extend_last_part(struct writer *writer)
{
    int64_t from = SQL_INT(&writer->sql, writer->expiry.outline_ts,
                           "SELECT to_ts FROM outline_parts ORDER BY to_ts DESC LIMIT 1 OFFSET 1");
    int64_t bytes =
        SQL_INT(&writer->sql, INT64_MAX, "SELECT bytes FROM outline_parts ORDER BY to_ts DESC");
    return bytes < writer->space.outline_share / OUTLINE_PARTS &&
           writer->expiry.history_ts - from < writer->retention.outline / OUTLINE_PARTS;
}

void expiry_add_to_outline(struct writer *writer, int64_t events, int64_t bytes)
{
    struct sql *sql = &writer->sql;
    bytes += writer->references.new_outline_bytes;
    writer->references.new_outline_bytes = 0;
    if (can_extend_last_part(writer))
        SQL_RUN(sql,
                "UPDATE outline_parts SET to_ts = ?"
                " WHERE to_ts = (SELECT max(to_ts) FROM outline_parts)",
                sql_int(writer->expiry.history_ts));
    SQL_RUN(sql,
            "INSERT INTO outline_parts VALUES (?1, ?2, ?3)"
            " ON CONFLICT DO UPDATE SET events = events + ?2, bytes = bytes + ?3",
            sql_int(writer->expiry.history_ts), sql_int(events), sql_int(bytes));
    store_times(writer, writer->expiry.outline_ts);
}

void expiry_add_names(struct writer *writer, int64_t bytes)
{
    if (writer->expiry.history_ts == writer->expiry.detail_ts) {
        expiry_add_to_outline(writer, 0, bytes);
        return;
    }
    bytes += writer->references.new_outline_bytes;
    writer->references.new_outline_bytes = 0;
    if (bytes > 0)
        SQL_SET_META(&writer->sql, "history_name_bytes",
                     sql_int(SQL_META(&writer->sql, "history_name_bytes", 0) + bytes));
}

/* Those of the history pass to the outline as its time does. */
static int64_t take_name_bytes(struct writer *writer, int64_t from, int64_t to)
{
    int64_t all = SQL_META(&writer->sql, "history_name_bytes", 0);
    int64_t taken =
        (int64_t)((__int128)all * (to - from) / MAX(writer->expiry.detail_ts - from, 1));
    if (taken > 0)
        SQL_SET_META(&writer->sql, "history_name_bytes", sql_int(all - taken));
    return taken;
}

void expiry_note_removal(struct writer *writer, int64_t process_id, struct removal removal)
{
    if (removal.until > writer->expiry.history_ts && process_id != 0)
        share_note_dropped_detail(writer, process_id, removal);
    else
        expiry_add_to_outline(writer, removal.events, 0);
}

/* ---- Detail and history ---- */

/* The plain rows of a stretch stay where they are, and from now on count as outline. */
static int64_t plain_bytes_between(struct writer *writer, int64_t from, int64_t to)
{
    return SQL_INT(&writer->sql, 0,
                   "SELECT (SELECT total(?3 + length(args) + coalesce(length(job), 0)) FROM steps"
                   "  WHERE ts >= ?1 AND ts < ?2)"
                   " + (SELECT total(?4 + length(message) + length(args)) FROM errors"
                   "  WHERE ts >= ?1 AND ts < ?2)"
                   " + (SELECT ?4 * count(*) FROM losses WHERE ts >= ?1 AND ts < ?2)"
                   " + (SELECT ?4 * count(*) + total(length(histogram)) FROM name_stats"
                   "  WHERE bucket_ts > ?1 - ?6 AND bucket_ts <= ?2 - ?6)"
                   " + (SELECT total(?5 + length(command) + length(argv) + length(environment)"
                   "  + (SELECT total(?4 + length(path) + length(build_id)) FROM modules"
                   "   WHERE modules.process_id = processes.process_id))"
                   "  FROM processes WHERE used_ts >= ?1 AND used_ts < ?2)",
                   sql_int(from), sql_int(to), sql_int(STEP_ROW_BYTES), sql_int(SMALL_ROW_BYTES),
                   sql_int(PROCESS_ROW_BYTES), sql_int(STATS_BUCKET));
}

bool expiry_drop_history(struct writer *writer, int64_t before_ts)
{
    struct ending ending = {HASH_MAP_OF(struct removal)};
    int64_t from = writer->expiry.history_ts;
    bool has_ended = history_end(writer, NULL, before_ts, &ending);
    if (has_ended) {
        writer->expiry.history_ts = ending.history_ts;
        expiry_add_to_outline(writer, removals_events(&ending.removals),
                              ending.bytes_kept + take_name_bytes(writer, from, ending.history_ts) +
                                  plain_bytes_between(writer, from, ending.history_ts));
    }
    hash_map_free(&ending.removals);
    return has_ended;
}

static bool thin_detail(struct writer *writer, int64_t before_ts)
{
    if (!history_take_detail(writer, NULL, before_ts, &writer->expiry.detail_ts))
        return false;
    if (writer->expiry.history_ts < writer->expiry.detail_ts)
        expiry_add_names(writer, 0);
    expiry_store(writer, writer->expiry.detail_ts, 0, 0);
    return true;
}

bool expiry_drop_detail(struct writer *writer, int64_t before_ts)
{
    if (history_length(writer) > 0)
        return thin_detail(writer, before_ts);
    if (expiry_drop_history(writer, MAX(before_ts, writer->expiry.detail_ts)))
        return true;
    CLEANUP(stored_chunks_free) struct stored_chunks chunks = {0};
    int64_t from = writer->expiry.detail_ts;
    int64_t to = chunks_list_oldest(writer, NULL, STAGE_DETAIL, before_ts, &chunks);
    to = CLAMP(to, from, writer->time.last_ts);
    if (chunks.count == 0 && to == from)
        return false;
    CLEANUP(hash_map_free) struct hash_map removals = HASH_MAP_OF(struct removal);
    int64_t bytes_kept = outline_replace_chunks(writer, &chunks, &removals);
    writer->expiry.detail_ts = writer->expiry.history_ts = to;
    expiry_add_to_outline(writer, removals_events(&removals),
                          bytes_kept + plain_bytes_between(writer, from, to));
    return true;
}

/* ---- Outline ---- */

bool expiry_drop_outline_part(struct writer *writer, int64_t latest_end)
{
    struct sql *sql = &writer->sql;
    int64_t to = expiry_first_part_end(writer);
    if (to == INT64_MAX || to > latest_end)
        return false;
    int64_t events =
        SQL_INT(sql, 0, "DELETE FROM outline_parts WHERE to_ts = ? RETURNING events", sql_int(to));
    int64_t earlier = writer->expiry.outline_ts;
    writer->expiry.outline_ts = MAX(to, earlier);
    store_times(writer, earlier);
    add_to_expired(writer, events);
    writer->expiry.has_dropped_rows = true;
    return true;
}

bool expiry_delete_rows(struct writer *writer)
{
    if (!writer->expiry.has_dropped_rows)
        return false;
    CLEANUP(hash_map_free) struct hash_map removals = HASH_MAP_OF(struct removal);
    writer->expiry.has_dropped_rows = expired_rows_delete(writer, NULL, &removals);
    if (removals_events(&removals) > 0)
        add_to_expired(writer, removals_events(&removals));
    return true;
}
