/* The rows of `stretches`, and each process's loss `thinned`, which sums up their counts. */
#include "schema/writer/state.h"

#define OWN_LOSS "process_id = ?1 AND " LOSS_IS_EXPIRY " AND reason = 'thinned'"

void stretch_add(struct writer *writer, const struct teammate *member, struct time_range range,
                 int64_t since, struct verdict verdict)
{
    if (range.from >= range.to)
        return;
    struct sql *sql = &writer->sql;
    int64_t earliest =
        verdict.kept_for ? since : range.to - history_longest_piece(writer, &member->share);
    SQL_RUN(
        sql,
        "UPDATE stretches SET dur = ?3 - ts WHERE process_id = ?1 AND ts + dur = ?2 AND ts >= ?4"
        " AND kept_for IS ?5 AND ts = (SELECT max(ts) FROM stretches WHERE process_id = ?1)",
        sql_int(member->process_id), sql_int(range.from), sql_int(range.to), sql_int(earliest),
        sql_string(verdict.kept_for));
    if (sql_changes(sql) == 0)
        SQL_RUN(sql, "INSERT INTO stretches VALUES (NULL, ?, ?, ?, ?, 0, ?, ?, ?)",
                sql_int(member->process_id), sql_int(range.from), sql_int(range.to - range.from),
                sql_string(verdict.kept_for), sql_int(member->share.id), sql_int(verdict.worth),
                sql_int(verdict.kept_for ? 2 * STRETCH_ROW_BYTES : 0));
}

void stretch_note_thinned(struct writer *writer, int64_t process_id, struct time_range range,
                          int64_t events)
{
    struct sql *sql = &writer->sql;
    if (events == 0)
        return;
    SQL_RUN(sql,
            "UPDATE losses SET ts = min(ts, ?2), dur = max(ts + dur, ?3) - min(ts, ?2),"
            " events = events + ?4 WHERE " OWN_LOSS,
            sql_int(process_id), sql_int(range.from), sql_int(range.to), sql_int(events));
    if (sql_changes(sql) == 0)
        SQL_RUN(sql,
                "INSERT INTO losses SELECT ?2, ?3 - ?2, pid, ?4, 'thinned', process_id"
                " FROM processes WHERE process_id = ?1",
                sql_int(process_id), sql_int(range.from), sql_int(range.to), sql_int(events));
}

struct stretch_row {
    int64_t id;
    int64_t process_id;
    struct time_range range;
    int64_t events;
    int64_t share_id;
    int64_t bytes;
};

#define STRETCH_ROWS                                                                               \
    "SELECT stretch_id, process_id, ts, ts + dur, events, stretches.share_id, bytes FROM "

static bool take_row(struct writer *writer, sqlite3_stmt *query, struct stretch_row *stretch)
{
    SQL_ROWS row = query;
    if (!sql_next(&writer->sql, row))
        return false;
    *stretch = (struct stretch_row){sqlite3_column_int64(row, 0),
                                    sqlite3_column_int64(row, 1),
                                    {sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3)},
                                    sqlite3_column_int64(row, 4),
                                    sqlite3_column_int64(row, 5),
                                    sqlite3_column_int64(row, 6)};
    return true;
}

static struct removal remove_chunks(struct writer *writer, const struct stretch_row *stretch)
{
    CLEANUP(stored_chunks_free) struct stored_chunks chunks = {0};
    CLEANUP(event_list_free) struct event_list samples = {0};
    chunks_list(writer,
                SQL_QUERY(&writer->sql, STORED_CHUNKS " WHERE outline = ?",
                          sql_int(STAGE_HISTORY + stretch->id)),
                SIZE_MAX, &chunks);
    struct removal removal = {0};
    for (size_t index = 0; index < chunks.count; index++) {
        const struct stored_chunk *chunk = &chunks.items[index];
        if (kind_traits(chunk->track.kind)->is_level &&
            chunks_load(writer, chunk->track.kind, chunk->id, &samples))
            counter_marks_change(&writer->sql, stretch->process_id, &samples, MARKS_REMOVE);
        chunks_remove(writer, chunk->id);
        removal.events += chunk->events;
        removal.until = MAX(removal.until, MIN(chunk->last_ts + 1, stretch->range.to));
    }
    return removal;
}

static void remove_row(struct writer *writer, const struct stretch_row *stretch)
{
    SQL_RUN(&writer->sql, "DELETE FROM stretches WHERE stretch_id = ?", sql_int(stretch->id));
}

/* If the one that begins there and the one that ends there are both thinned. */
static void join_at(struct writer *writer, int64_t process_id, int64_t ts, int64_t longest)
{
    struct stretch_row later;
    if (!take_row(writer,
                  SQL_QUERY(&writer->sql,
                            STRETCH_ROWS "stretches WHERE process_id = ? AND ts = ?"
                                         " AND kept_for ISNULL",
                            sql_int(process_id), sql_int(ts)),
                  &later))
        return;
    SQL_RUN(&writer->sql,
            "UPDATE stretches SET dur = ?3 - ts, events = events + ?4 WHERE process_id = ?1"
            " AND ts = (SELECT max(ts) FROM stretches WHERE process_id = ?1 AND ts < ?2)"
            " AND ts + dur = ?2 AND ?3 - ts <= ?5 AND kept_for ISNULL",
            sql_int(process_id), sql_int(ts), sql_int(later.range.to), sql_int(later.events),
            sql_int(longest));
    if (sql_changes(&writer->sql) > 0)
        remove_row(writer, &later);
}

int64_t stretch_thin(struct writer *writer, int64_t stretch_id)
{
    struct stretch_row stretch;
    if (!take_row(writer,
                  SQL_QUERY(&writer->sql, STRETCH_ROWS "stretches WHERE stretch_id = ?",
                            sql_int(stretch_id)),
                  &stretch))
        return 0;
    struct removal removal = remove_chunks(writer, &stretch);
    SQL_RUN(&writer->sql,
            "UPDATE stretches SET kept_for = NULL, worth = 0, bytes = 0, events = events + ?"
            " WHERE stretch_id = ?",
            sql_int(removal.events), sql_int(stretch_id));
    stretch_note_thinned(writer, stretch.process_id,
                         (struct time_range){stretch.range.from, removal.until}, removal.events);
    struct share share = share_read(writer, stretch.share_id);
    join_at(writer, stretch.process_id, stretch.range.to, history_longest_piece(writer, &share));
    join_at(writer, stretch.process_id, stretch.range.from, history_longest_piece(writer, &share));
    return stretch.bytes;
}

/* Its events now count as those of the outline. */
static void take_out_of_loss(struct writer *writer, const struct stretch_row *stretch)
{
    if (stretch->events == 0)
        return;
    SQL_RUN(&writer->sql,
            "UPDATE losses SET ts = max(ts, ?2), dur = max(ts + dur - max(ts, ?2), 0),"
            " events = events - ?3 WHERE " OWN_LOSS,
            sql_int(stretch->process_id), sql_int(stretch->range.to), sql_int(stretch->events));
    SQL_RUN(&writer->sql, "DELETE FROM losses WHERE " OWN_LOSS " AND events <= 0",
            sql_int(stretch->process_id));
}

/* A thinned one stays to its end, as its count cannot be divided. */
#define IS_DUE                                                                                     \
    " CROSS JOIN processes USING (process_id) WHERE ts < ?1"                                       \
    " AND (ts + dur <= ?1 OR kept_for NOTNULL OR used_ts < ?1)"

static bool find_oldest(struct writer *writer, const struct share *share, int64_t before_ts,
                        struct stretch_row *stretch)
{
    struct sql *sql = &writer->sql;
    return take_row(
        writer,
        share ? SQL_QUERY(sql, STRETCH_ROWS "stretches" IS_DUE " AND share_id = ?2 ORDER BY ts",
                          sql_int(before_ts), sql_int(share->id))
              : SQL_QUERY(sql, STRETCH_ROWS "stretches" IS_DUE " ORDER BY ts", sql_int(before_ts)),
        stretch);
}

int64_t stretches_expire(struct writer *writer, const struct share *share, int64_t before_ts,
                         struct hash_map *removals)
{
    struct stretch_row stretch;
    for (int64_t bytes = 0; find_oldest(writer, share, before_ts, &stretch);
         bytes += stretch.bytes + (int64_t)KIB) {
        if (bytes >= (int64_t)writer->space.step_bytes)
            return stretch.range.from;
        struct removal removal = remove_chunks(writer, &stretch);
        removals_add(writer, removals, stretch.process_id, removal.events + stretch.events,
                     stretch.events > 0 ? MIN(stretch.range.to, before_ts) : removal.until);
        take_out_of_loss(writer, &stretch);
        remove_row(writer, &stretch);
    }
    return before_ts;
}
