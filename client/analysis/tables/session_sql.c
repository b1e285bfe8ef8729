#include "client/analysis/tables/session_sql.h"

#include "client/analysis/tables/percentile_function.h"
#include "client/analysis/tables/plain_views.h"
#include "client/analysis/tables/tables.h"
#include "client/analysis/tables/view_scripts.h"
#include "schema/rows/loss_reasons.h"
#include "schema/rows/process_end.h"
#include "schema/rows/redacted_rows.h"

static void run_view_scripts(struct sql *sql, const char *const *scripts, const char *creation)
{
    static const char plain[] = "\nCREATE VIEW ";
    AUTO_BUFFER script = {0};
    for (; *scripts; scripts++) {
        const char *rest = *scripts;
        for (const char *found; (found = strstr(rest, plain)); rest = found + strlen(plain))
            buffer_printf(&script, "%.*s\n%s IF NOT EXISTS ", (int)(found - rest), rest, creation);
        buffer_append_string(&script, rest);
    }
    sql_check_memory(sql, !script.failed);
    sql_script(sql, buffer_string(&script));
}

void views_write_portable(struct sql *sql)
{
    run_view_scripts(sql, portable_view_scripts, "CREATE VIEW");
}

void views_create(struct sql *sql)
{
    process_end_register_function(sql);
    percentile_function_register(sql->db);
    loss_reasons_create_view(sql);
    run_view_scripts(sql, portable_view_scripts, "CREATE TEMP VIEW");
    run_view_scripts(sql, session_view_scripts, "CREATE TEMP VIEW");
}

void session_enable_sql(struct session *session, const struct selection *selection,
                        bool is_narrowed)
{
    struct sql *sql = &session->reader.sql;
    if (session->is_plain_export)
        return;
    /* A cached statement would point into the tables that are replaced. */
    sql_forget_statements(sql);
    if (tables_register(&session->reader, selection, NULL) != SQLITE_OK)
        sql_note_error(sql);
    plain_views_create(&session->reader, selection, is_narrowed);
    redacted_rows_cover_tables(sql);
    views_create(sql);
}

/* ---- Caching ---- */

void view_cache(struct sql *sql, const char *const *names, struct buffer *cached)
{
    const char *name = names[0];
    AUTO_BUFFER script = {0};
    SQL_ROWS row =
        SQL_QUERY(sql,
                  "SELECT substr(sql, length('CREATE VIEW ') + 1) FROM sqlite_temp_master"
                  " WHERE name = ?",
                  sql_string(name));
    if (!sql_next(sql, row))
        sql_fail(sql, -EIO, "there is no view %s", name);
    buffer_printf(&script, "DROP VIEW %s; CREATE TEMP TABLE %s;", name,
                  sql_column_text(row, 0).data);
    for (int index = 1; names[index]; index++)
        buffer_printf(&script, "CREATE INDEX temp.%s_%d ON %s (%s);", name, index, name,
                      names[index]);
    sqlite3_reset(row);
    buffer_printf(cached, "DROP TABLE temp.%s;", name);
    sql_check_memory(sql, !script.failed && !cached->failed);
    sql_script(sql, buffer_string(&script));
}

void views_restore(struct sql *sql, struct buffer *cached)
{
    sql_script(sql, buffer_string(cached));
    views_create(sql);
    buffer_free(cached);
}
