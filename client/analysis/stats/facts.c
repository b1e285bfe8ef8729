#include "client/analysis/stats/facts.h"

#include "schema/rows/loss_reasons.h"

struct lost lost_find(struct reader *reader, const struct selection *selection,
                      struct hash_map *by_process)
{
    struct sql *sql = &reader->sql;
    /* The losses whose own rows have expired are known only as one sum. */
    bool is_whole = selection->from == INT64_MIN && !selection->processes;
    struct lost all = {is_whole ? SQL_META(sql, "lost_and_expired", 0) : 0};
    SQL_FOR_EACH (rows, sql,
                  "SELECT process_id, total(events), max(events IS NULL) FROM"
                  " main.losses WHERE ts <= ? AND ts + dur >= ?"
                  " AND " LOSS_IS_FAULT " GROUP BY 1",
                  sql_int(selection->to), sql_int(selection->from)) {
        int64_t process_id = sqlite3_column_int64(rows, 0);
        struct lost lost = {sqlite3_column_int64(rows, 1), sqlite3_column_int(rows, 2)};
        if (!selection_concerns(selection, process_id))
            continue;
        all.events = saturating_add(all.events, lost.events);
        all.has_uncounted |= lost.has_uncounted;
        struct lost *own = by_process ? hash_map_put(by_process, MAP_KEY(process_id, 0)) : &lost;
        if (sql_check_memory(sql, own))
            *own = lost;
    }
    return all;
}

struct session_facts session_facts_of(struct session *session, const struct selection *selection)
{
    struct sql *sql = &session->reader.sql;
    struct selection always = selection_at(selection, INT64_MIN, INT64_MAX);
    return (struct session_facts){
        SQL_INT(sql, 0, "SELECT count(*) FROM processes"),
        SQL_INT(sql, 0,
                "SELECT total(count) FROM (SELECT process_id, count FROM name_stats"
                " UNION ALL SELECT process_id, count FROM main.waiting_name_stats)"
                " WHERE process_id IN (SELECT process_id FROM processes)"),
        lost_find(&session->reader, &always, NULL).events,
    };
}
