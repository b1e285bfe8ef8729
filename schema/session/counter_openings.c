#include "schema/session/counter_openings.h"

#include <math.h>

static void offer_opening(struct reader *reader, struct hash_map *openings, int64_t process_id,
                          int64_t name_id, struct counter_opening offered)
{
    struct counter_opening *opening = hash_map_put(openings, MAP_KEY(process_id, name_id));
    if (opening && offered.ts >= opening->ts)
        *opening = offered;
    sql_check_memory(&reader->sql, opening);
}

/* The row starts with a time and a value. */
static void offer_row(struct reader *reader, const struct selection *selection,
                      struct hash_map *openings, int64_t process_id, int64_t name_id,
                      sqlite3_stmt *row)
{
    bool is_nan = sqlite3_column_type(row, 1) == SQLITE_NULL;
    struct counter_opening opening = {sqlite3_column_int64(row, 0),
                                      is_nan ? NAN : sqlite3_column_double(row, 1)};
    if (reader_selects_name(reader, selection, name_id))
        offer_opening(reader, openings, process_id, name_id, opening);
}

static void offer_marks(struct reader *reader, const struct selection *selection,
                        struct hash_map *openings, int64_t process_id)
{
    struct sql *sql = &reader->sql;
    int64_t name_id = 0;
    while ((name_id = SQL_INT(sql, 0,
                              "SELECT min(name_id) FROM main.counter_marks"
                              " WHERE process_id = ? AND name_id > ?",
                              sql_int(process_id), sql_int(name_id))) > 0) {
        SQL_ROWS row = SQL_QUERY(sql,
                                 "SELECT ts, value FROM main.counter_marks WHERE process_id = ?"
                                 " AND name_id = ? AND ts < ? ORDER BY ts DESC",
                                 sql_int(process_id), sql_int(name_id), sql_int(selection->from));
        if (sql_next(sql, row))
            offer_row(reader, selection, openings, process_id, name_id, row);
    }
}

static void offer_samples(struct reader *reader, const struct selection *selection,
                          struct hash_map *openings, const struct loaded_chunk *chunk)
{
    for (size_t index = 0; index < chunk->list.count; index++) {
        const struct event *sample = &chunk->list.events[index];
        struct map_key key = MAP_KEY(chunk->ref.process_id, sample->name_id);
        if (sample->ts == selection->from && sample->ts < selection->to)
            hash_map_remove(openings, key);
        else if (sample->ts < selection->from &&
                 reader_passes_filters(reader, selection, EVENT_COUNTER, sample))
            offer_opening(reader, openings, chunk->ref.process_id, sample->name_id,
                          (struct counter_opening){sample->ts, bits_to_double(sample->value)});
    }
}

static void offer_stored_openings(struct reader *reader, const struct selection *selection,
                                  struct hash_map *openings)
{
    SQL_FOR_EACH (rows, &reader->sql,
                  "SELECT ts, value, process_id, name_id FROM main.counter_openings"
                  " LEFT JOIN main.processes USING (process_id)"
                  " WHERE ts < ?1 AND (end_ts IS NULL OR end_ts > ?1)",
                  sql_int(selection->from)) {
        int64_t process_id = sqlite3_column_int64(rows, 2);
        if (selection_has_process(selection, process_id))
            offer_row(reader, selection, openings, process_id, sqlite3_column_int64(rows, 3), rows);
    }
}

/* A chunk lies wholly before the window and has left a mark, or else it is in the plan. */
void counters_find_openings(struct reader *reader, const struct selection *selection,
                            const struct plan *counters, struct hash_map *openings)
{
    offer_stored_openings(reader, selection, openings);
    SQL_FOR_EACH (rows, &reader->sql,
                  "SELECT 0 UNION ALL SELECT process_id FROM main.processes"
                  " WHERE start_ts <= ?1 AND (end_ts IS NULL OR end_ts > ?1)",
                  sql_int(selection->from)) {
        int64_t process_id = sqlite3_column_int64(rows, 0);
        if (selection_has_process(selection, process_id))
            offer_marks(reader, selection, openings, process_id);
    }
    for (size_t index = 0; index < counters->count; index++) {
        struct loaded_chunk *chunk = counters->chunks[index].first_ts <= selection->from
                                         ? plan_load(reader, counters, index, false)
                                         : NULL;
        if (chunk)
            offer_samples(reader, selection, openings, chunk);
        loaded_chunk_release(&chunk);
    }
}
