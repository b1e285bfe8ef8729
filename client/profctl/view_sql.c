/* A view's tables. */
#include "client/profctl/view.h"

#include "schema/reader/scan.h"
#include "schema/reader/tables.h"

#include <inttypes.h>

#define SUM(column)                                                                                \
    "CAST(total(" column " / 1000000) AS INTEGER) * 1000000 + sum(" column " %% 1000000) "         \
    "AS " column

static void is_selected(sqlite3_context *context, int count, sqlite3_value **values)
{
    (void)count;
    sqlite3_result_int(context, sqlite3_value_type(values[0]) == SQLITE_NULL ||
                                    selection_has_process(sqlite3_user_data(context),
                                                          sqlite3_value_int64(values[0])));
}

static void is_name_selected(sqlite3_context *context, int count, sqlite3_value **values)
{
    (void)count;
    struct reader *reader = sqlite3_user_data(context);
    sqlite3_result_int(context, reader_name(reader, sqlite3_value_int64(values[0]))->is_selected);
}

/* Where only the outline is left, the sums come from the statistics, by whole minutes. */
static void append_op_stats(struct buffer *script, struct reader *reader)
{
    struct minutes minutes = reader_outline_minutes(reader);
    sqlite3_create_function(reader->sql.db, "profd_is_name_selected", 1,
                            SQLITE_UTF8 | SQLITE_INNOCUOUS, reader, is_name_selected, NULL, NULL);
    buffer_printf(
        script,
        "CREATE TEMP VIEW op_stats AS SELECT name, category, sum(count) AS count, " SUM(
            "total") ", " SUM("self") ","
                                      " min(min) AS min, max(max) AS max FROM (SELECT name, "
                                      "category, 1 AS count,"
                                      " dur AS total, self_dur AS self, dur AS min, dur AS max "
                                      "FROM spans"
                                      " WHERE +ts NOT BETWEEN %" PRId64 " AND %" PRId64
                                      " UNION ALL SELECT name, category, count, total, self, min, "
                                      "max"
                                      " FROM name_stats JOIN main.names USING (name_id) WHERE "
                                      "bucket_ts BETWEEN %" PRId64 " AND %" PRId64
                                      " AND profd_is_name_selected(name_id)) GROUP BY 1, 2",
        minutes.from, minutes.to - 1, minutes.from, minutes.to - 1);
}

/* Views in the temporary schema hide the tables of the same name. They replace those of an earlier
 * window. */
static void narrow_plain_tables(struct view *view)
{
    static const struct {
        const char *name;
        const char *start;
        const char *end;
    } tables[] = {
        {"steps", "ts", "ts + dur"},
        {"errors", "ts", "ts"},
        {"losses", "ts", LOSS_END},
        {"processes", "start_ts", "coalesce(end_ts + 1, 9223372036854775807)"},
        {"threads", "0", "9223372036854775807"},
        {"name_stats", "0", "9223372036854775807"},
        {"gpu_status", "0", "9223372036854775807"},
        {"modules", "ts", "9223372036854775807"},
    };
    struct selection *selection = &view->reader.selection;
    struct sql *sql = &view->reader.sql;
    sqlite3_create_function(sql->db, "profd_is_selected", 1, SQLITE_UTF8 | SQLITE_INNOCUOUS,
                            selection, is_selected, NULL, NULL);
    AUTO_BUFFER script = {0};
    buffer_append_string(&script, "DROP VIEW IF EXISTS temp.op_stats;");
    for (size_t index = 0; index < COUNT_OF(tables); index++)
        buffer_printf(&script, "DROP VIEW IF EXISTS temp.%s;", tables[index].name);
    for (size_t index = 0; index < COUNT_OF(tables); index++)
        buffer_printf(&script,
                      "CREATE TEMP VIEW %s AS SELECT * FROM main.%s WHERE profd_is_selected("
                      "process_id) AND %s < %" PRId64 " AND (%s >= %" PRId64 " OR %s > %" PRId64
                      ");",
                      tables[index].name, tables[index].name, tables[index].start, selection->to,
                      tables[index].start, selection->from, tables[index].end, selection->from);
    append_op_stats(&script, &view->reader);
    sql_check_memory(sql, !script.failed);
    sql_script(sql, buffer_string(&script));
}

void view_enable_sql(struct view *view)
{
    if (view->is_plain_export)
        return;
    if (tables_register(&view->reader, NULL) != SQLITE_OK)
        sql_note_error(&view->reader.sql);
    if (view->is_narrowed)
        narrow_plain_tables(view);
}
