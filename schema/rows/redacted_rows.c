#include "schema/rows/redacted_rows.h"

#include "common/redact.h"

static const char *const tables[] = {"processes", "threads", "errors", "meta"};

static const struct column {
    const char *name;
    enum text_form form;
} columns[] = {
    {"name", FORM_TEXT},        {"command", FORM_COMMAND}, {"argv", FORM_JSON_ARGUMENTS},
    {"environment", FORM_JSON}, {"properties", FORM_JSON}, {"message", FORM_TEXT},
    {"args", FORM_JSON},        {"value", FORM_TEXT},
};

static const struct column *column_named(const char *name)
{
    for (size_t index = 0; name && index < COUNT_OF(columns); index++) {
        if (strcmp(columns[index].name, name) == 0)
            return &columns[index];
    }
    return NULL;
}

bool redacted_rows_has_column(const char *column)
{
    return column_named(column) != NULL;
}

void redacted_rows_bind(struct sql *sql, sqlite3_stmt *statement, sqlite3_stmt *row)
{
    sql_bind_row(sql, statement, row);
    for (int index = 0; statement && index < sqlite3_column_count(row); index++) {
        const struct column *column = column_named(sqlite3_column_name(row, index));
        AUTO_BUFFER text = {0};
        /* The statement takes the bytes over. */
        if (column && sqlite3_column_type(row, index) == SQLITE_TEXT &&
            redact(&text, sql_column_text(row, index), column->form) && !text.failed) {
            if (sqlite3_bind_text(statement, index + 1, text.data, (int)text.size, free))
                sql_note_error(sql);
            text.data = NULL;
        }
        sql_check_memory(sql, !text.failed);
    }
}

static void redact_function(sqlite3_context *result, int count, sqlite3_value **values)
{
    (void)count;
    AUTO_BUFFER redacted = {0};
    const char *text = sqlite3_value_type(values[0]) == SQLITE_TEXT
                           ? (const char *)sqlite3_value_text(values[0])
                           : NULL;
    bool has_changed =
        text && redact(&redacted, (struct text){text, (size_t)sqlite3_value_bytes(values[0])},
                       (enum text_form)sqlite3_value_int(values[1]));
    if (redacted.failed)
        sqlite3_result_error_nomem(result);
    else if (has_changed)
        sql_result_text(result, buffer_text(&redacted));
    else
        sqlite3_result_value(result, values[0]);
}

static void append_source(struct sql *sql, struct buffer *script, const char *table)
{
    SQL_ROWS view = SQL_QUERY(sql,
                              "SELECT substr(sql, instr(sql, 'SELECT')) FROM sqlite_temp_master"
                              " WHERE name = ?",
                              sql_text(text_of(table)));
    if (sql_next(sql, view))
        buffer_printf(script, " FROM (%s);", sql_column_text(view, 0).data);
    else
        buffer_printf(script, " FROM main.%s;", table);
}

static void append_view(struct sql *sql, struct buffer *script, const char *table)
{
    if (SQL_INT(sql, 0, "SELECT instr(sql, 'profd_redact') FROM sqlite_temp_master WHERE name = ?",
                sql_text(text_of(table))))
        return;
    buffer_printf(script, "DROP VIEW IF EXISTS temp.%s; CREATE TEMP VIEW %s AS SELECT", table,
                  table);
    SQL_ROWS rows = SQL_QUERY(sql, "SELECT name, printf('\"%w\"', name) FROM pragma_table_info(?)",
                              sql_text(text_of(table)));
    for (const char *separator = " "; sql_next(sql, rows); separator = ", ") {
        const struct column *column = column_named(sql_column_text(rows, 0).data);
        const char *quoted = sql_column_text(rows, 1).data;
        buffer_append_string(script, separator);
        if (column)
            buffer_printf(script, "profd_redact(%s, %d) AS ", quoted, column->form);
        buffer_append_string(script, quoted);
    }
    append_source(sql, script, table);
}

void redacted_rows_cover_tables(struct sql *sql)
{
    if (sql->error)
        return;
    sqlite3_create_function(sql->db, "profd_redact", 2,
                            SQLITE_UTF8 | SQLITE_DETERMINISTIC | SQLITE_INNOCUOUS, NULL,
                            redact_function, NULL, NULL);
    AUTO_BUFFER script = {0};
    for (size_t index = 0; index < COUNT_OF(tables); index++)
        append_view(sql, &script, tables[index]);
    sql_check_memory(sql, !script.failed);
    sql_script(sql, buffer_string(&script));
}
