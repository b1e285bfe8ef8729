/* Which of a process's time history has thinned. The file is asked, so a live one's answer is
 * fresh. */
#include "schema/session/reader.h"

#include "schema/rows/loss_reasons.h"
#include "schema/rows/row_conditions.h"

bool reader_has_stretches(struct reader *reader)
{
    reader->has_stretches =
        reader->has_stretches ||
        SQL_INT(&reader->sql, 0, "SELECT 1 FROM main.sqlite_master WHERE name = 'stretches'");
    return reader->has_stretches;
}

/* Never 0. */
static unsigned version_of(struct reader *reader)
{
    unsigned version = 0;
    sqlite3_file_control(reader->sql.db, "main", SQLITE_FCNTL_DATA_VERSION, &version);
    return version * 2 + 1;
}

static int64_t end_of_loss(struct reader *reader, int64_t process_id, enum loss_id loss)
{
    return SQL_INT(&reader->sql, INT64_MIN,
                   "SELECT max(ts + dur) FROM main.losses WHERE " LOSS_IS_EXPIRY
                   " AND process_id IS ? AND reason = ?",
                   sql_int_or_null(process_id), sql_string(loss_reasons[loss].name));
}

static struct kept_time find_kept_time(struct reader *reader, int64_t process_id, int64_t ts)
{
    int64_t of_all = end_of_loss(reader, 0, LOSS_OUTLINE_ONLY);
    int64_t own = end_of_loss(reader, process_id, LOSS_OUTLINE_ONLY);
    int64_t history_ts = reader_history_ts(reader, process_id);
    history_ts = MAX(history_ts, MAX(of_all, own));
    if (history_ts > 0 && ts < history_ts)
        return (struct kept_time){{INT64_MIN, history_ts}, KEPT_AS_OUTLINE};
    int64_t thinned_until = end_of_loss(reader, process_id, LOSS_THINNED);
    if (ts >= thinned_until || !reader_has_stretches(reader))
        return (struct kept_time){
            {history_ts > 0 || thinned_until > 0 ? MAX(history_ts, thinned_until) : INT64_MIN,
             INT64_MAX},
            KEPT_WHOLE};
    SQL_ROWS row = SQL_QUERY(&reader->sql,
                             "SELECT ts, ts + dur FROM main.stretches WHERE " STRETCH_OVERLAPS(
                                 "?1", "?2", "?3") " AND events ORDER BY ts",
                             sql_int(process_id), sql_int(ts), sql_int(thinned_until));
    if (!sql_next(&reader->sql, row))
        return (struct kept_time){{ts, INT64_MAX}, KEPT_WHOLE};
    struct time_range thinned = {MAX(sqlite3_column_int64(row, 0), history_ts),
                                 MIN(sqlite3_column_int64(row, 1), thinned_until)};
    return thinned.from <= ts ? (struct kept_time){thinned, KEPT_THINNED}
                              : (struct kept_time){{ts, thinned.from}, KEPT_WHOLE};
}

struct kept_time reader_kept_at(struct reader *reader, int64_t process_id, int64_t ts)
{
    __typeof__(reader->last_kept) *last = &reader->last_kept;
    unsigned version = version_of(reader);
    if (last->version != version || last->process_id != process_id || ts < last->time.range.from ||
        ts >= last->time.range.to)
        *last = (__typeof__(*last)){process_id, version, find_kept_time(reader, process_id, ts)};
    return last->time;
}

enum keeping reader_keeping_of(struct reader *reader, int64_t process_id, int64_t from, int64_t to)
{
    struct kept_time kept = reader_kept_at(reader, process_id, from);
    return kept.how == KEPT_WHOLE && to > kept.range.to ? KEPT_THINNED : kept.how;
}

int64_t reader_end_of_unusual(struct reader *reader, int64_t process_id, int64_t ts)
{
    struct kept_time kept = reader_kept_at(reader, process_id, ts);
    /* All that follows the last thinned stretch is there, whether it is unusual or not. */
    if (kept.how != KEPT_WHOLE || kept.range.to == INT64_MAX)
        return ts;
    return SQL_INT(&reader->sql, ts,
                   "SELECT ts + dur FROM main.stretches WHERE " STRETCH_OVERLAPS(
                       "?1", "?2", "?2 + 1") " AND kept_for != 'sample'",
                   sql_int(process_id), sql_int(ts));
}

static bool has_all_detail(struct reader *reader, const struct selection *selection)
{
    SQL_FOR_EACH (rows, &reader->sql,
                  "SELECT process_id, reason = 'thinned' FROM main.losses WHERE " LOSS_IS_EXPIRY
                  " AND reason IN ('thinned', 'outline_only') AND ts < ?2 AND ts + dur > ?1",
                  sql_int(selection->from), sql_int(selection->to)) {
        int64_t process_id = sqlite3_column_int64(rows, 0);
        if (selection_concerns(selection, process_id) &&
            (!sqlite3_column_int(rows, 1) ||
             reader_keeping_of(reader, process_id, selection->from, selection->to) != KEPT_WHOLE))
            return false;
    }
    return true;
}

bool reader_window_is_whole(struct reader *reader, const struct selection *selection)
{
    __typeof__(reader->last_window) *last = &reader->last_window;
    size_t process_count = selection->processes ? selection->processes->count : 0;
    if (!last->is_known || last->range.from != selection->from || last->range.to != selection->to ||
        last->processes != selection->processes || last->process_count != process_count)
        *last = (__typeof__(*last)){{selection->from, selection->to},
                                    selection->processes,
                                    process_count,
                                    true,
                                    has_all_detail(reader, selection)};
    return last->is_whole;
}
