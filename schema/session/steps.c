#include "schema/session/steps.h"

#include "schema/session/reader.h"

struct stored_step step_latest(struct sql *sql, int64_t process_id, int64_t ts)
{
    SQL_ROWS row =
        SQL_QUERY(sql,
                  "SELECT open, args GLOB '*\"inferred\"*', step, ts, ts + dur FROM main.steps"
                  " WHERE process_id = ? AND ts <= ? ORDER BY ts DESC",
                  sql_int(process_id), sql_int(ts));
    if (!sql_next(sql, row))
        return (struct stored_step){.ts = INT64_MIN, .end = INT64_MIN};
    return (struct stored_step){true,
                                sqlite3_column_int(row, 0),
                                sqlite3_column_int(row, 1),
                                sqlite3_column_int64(row, 2),
                                sqlite3_column_int64(row, 3),
                                sqlite3_column_int64(row, 4)};
}

bool reader_find_step(struct reader *reader, struct step_finder *finder, int64_t process_id,
                      int64_t ts)
{
    if (finder->process_id == process_id && ts >= finder->from && ts < finder->to)
        return finder->is_step;
    struct sql *sql = &reader->sql;
    int64_t next =
        SQL_INT(sql, INT64_MAX, "SELECT min(ts) FROM main.steps WHERE process_id = ? AND ts > ?",
                sql_int(process_id), sql_int(ts));
    struct stored_step step = step_latest(sql, process_id, ts);
    int64_t end = saturating_add(step.end, step.is_open);
    *finder = ts < end
                  ? (struct step_finder){process_id, step.ts, MIN(end, next), step.number, true}
                  : (struct step_finder){process_id, end, next, step.number, false};
    return finder->is_step;
}
