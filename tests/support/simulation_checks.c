/* Reading a simulated session. */
#include "tests/support/simulation.h"

#include "client/analysis/tables/tables.h"
#include "schema/session/session_file.h"

const char *simulation_query(const char *sql)
{
    struct reader reader;
    reader_init(&reader, NULL);
    session_file_open_own(&reader.sql, SIMULATED);
    cr_assert_eq(reader.sql.error, 0, "%s", reader.sql.failure.message);
    struct selection everything = SELECT_ALL;
    cr_assert_eq(tables_register(&reader, &everything, NULL), SQLITE_OK);
    sqlite3_stmt *row = NULL;
    cr_assert_eq(sqlite3_prepare_v2(reader.sql.db, sql, -1, &row, NULL), SQLITE_OK, "%s: %s", sql,
                 sqlite3_errmsg(reader.sql.db));
    AUTO_BUFFER rows = {0};
    for (const char *gap = ""; sql_next(&reader.sql, row); gap = " ") {
        for (int column = 0; column < sqlite3_column_count(row); column++)
            buffer_printf(&rows, "%s%s", column > 0 ? "," : gap, sql_column_text(row, column).data);
    }
    cr_assert_eq(reader.sql.error, 0, "%s: %s", sql, reader.sql.failure.message);
    sqlite3_finalize(row);
    reader_release(&reader);
    sql_close(&reader.sql);
    return format("%s", buffer_string(&rows));
}

int64_t simulation_int(const char *sql)
{
    return strtoll(simulation_query(sql), NULL, 10);
}

#define NAMED_EVENTS                                                                               \
    "SELECT name, process_id, thread_id FROM spans"                                                \
    " UNION ALL SELECT name, process_id, thread_id FROM instants"                                  \
    " UNION ALL SELECT name, process_id, thread_id FROM counters"                                  \
    " UNION ALL SELECT name, process_id, thread_id FROM async_spans"                               \
    " UNION ALL SELECT pool, process_id, thread_id FROM allocations"                               \
    " UNION ALL SELECT message, process_id, thread_id FROM errors"

#define ORPHANS(table, key, parents)                                                               \
    "(SELECT count(*) FROM " table " WHERE " key " NOT IN (SELECT " key " FROM " parents "))"

void simulation_check(void)
{
    assert_simulated("PRAGMA integrity_check", "ok");
    /* A flow's out is an event too, but has no row in `flows`. */
    int64_t others = simulation_int(format("SELECT (SELECT count(*) FROM steps) +"
                                           " (SELECT total(events) FROM chunks WHERE kind = %d)",
                                           EVENT_FLOW));
    int64_t missing = simulation_int("SELECT total(events) FROM losses");
    const char *found = simulation_query(
        "SELECT count(*), count(processes.process_id), count(threads.thread_id)"
        " FROM (SELECT name AS event_name, process_id, thread_id FROM (" NAMED_EVENTS ")) AS event"
        " LEFT JOIN (SELECT process_id FROM processes) AS processes USING (process_id)"
        " LEFT JOIN threads USING (thread_id) WHERE event_name != '(expired)'");
    int64_t named = simulation.emitted - missing - others;
    cr_assert_str_eq(
        found, format("%" PRId64 ",%" PRId64 ",%" PRId64, named, named, named),
        "events, their processes and their threads are %s, not %" PRId64 " each; losses: %.500s",
        found, named, simulation_query("SELECT reason, sum(events) FROM losses GROUP BY 1"));
    assert_simulated("SELECT " ORPHANS("name_stats", "name_id", "names"), "0");
    assert_simulated("SELECT " ORPHANS("name_stats", "process_id", "processes"), "0");
    assert_simulated("SELECT " ORPHANS("counter_marks", "name_id", "names"), "0");
    assert_simulated("SELECT " ORPHANS("counter_openings", "name_id", "names"), "0");
    assert_simulated("SELECT " ORPHANS("steps", "process_id", "processes"), "0");
    assert_simulated("SELECT " ORPHANS("stretches", "process_id", "processes"), "0");
    assert_simulated("SELECT " ORPHANS("sources", "process_id", "processes"), "0");
    assert_simulated("SELECT " ORPHANS("modules", "process_id", "processes"), "0");
    assert_simulated("SELECT " ORPHANS("losses", "process_id", "processes"), "0");
    assert_simulated("SELECT " ORPHANS("name_uses", "name_id", "names"), "0");
    assert_simulated("SELECT count(*) FROM shares WHERE min(detail_bytes, lasting_bytes) < 0", "0");
}
