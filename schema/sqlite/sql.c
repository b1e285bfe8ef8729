#include "schema/sqlite/sql.h"

#include "common/utf8.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    MOST_RETRIES = 3000 /* a millisecond apart */
};

void sql_init(struct sql *sql, sqlite3 *db)
{
    *sql = (struct sql){.db = db, .statements = HASH_MAP_OF(sqlite3_stmt *)};
}

void sql_forget_statements(struct sql *sql)
{
    MAP_FOR_EACH (sqlite3_stmt *, cached, &sql->statements)
        sqlite3_finalize(*cached.value);
    hash_map_free(&sql->statements);
}

void sql_close(struct sql *sql)
{
    sql_forget_statements(sql);
    sqlite3_close(sql->db);
    sql->db = NULL;
}

void sql_fail(struct sql *sql, int error, const char *format, ...)
{
    if (sql->error)
        return;
    sql->error = error;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sql->failure.message, sizeof sql->failure.message, format, arguments);
    va_end(arguments);
}

void sql_note_error(struct sql *sql)
{
    int code = sqlite3_errcode(sql->db) & 0xff;
    const char *message = sqlite3_errmsg(sql->db);
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        sql_fail(sql, -EBADMSG, "the file is damaged (%s); use another copy of it", message);
    else if (code == SQLITE_BUSY || code == SQLITE_LOCKED)
        sql_fail(sql, -EBUSY, "another program has the file locked; close it and try again");
    else if ((code == SQLITE_CANTOPEN || code == SQLITE_IOERR) &&
             sqlite3_system_errno(sql->db) != 0)
        sql_fail(sql, -EIO, "%s (%s)", message, strerror(sqlite3_system_errno(sql->db)));
    else if (code == SQLITE_CANTOPEN)
        sql_fail(sql, -EIO, "%s; SQLite needs its full path to be under 500 bytes", message);
    else
        sql_fail(sql, code == SQLITE_FULL ? -ENOSPC : -EIO, "%s", message);
}

/* Someone who may not write the log's index can find it in the middle of the writer's change.
 * SQLite then fails at once, before the statement has done anything, and does not call the busy
 * handler. */
static bool should_retry(sqlite3 *db, int code, int *retries)
{
    if ((code & 0xff) != SQLITE_READONLY || ++*retries > MOST_RETRIES)
        return false;
    int cause = sqlite3_extended_errcode(db);
    if (cause != SQLITE_READONLY_CANTINIT && cause != SQLITE_READONLY_RECOVERY)
        return false;
    sqlite3_sleep(1);
    return true;
}

static int prepare(sqlite3 *db, const char *text, sqlite3_stmt **statement, const char **rest)
{
    for (int retries = 0;;) {
        int code = sqlite3_prepare_v2(db, text, -1, statement, rest);
        if (!should_retry(db, code, &retries))
            return code;
    }
}

int sql_step(sqlite3_stmt *rows)
{
    for (int retries = 0;; sqlite3_reset(rows)) {
        int code = sqlite3_step(rows);
        if (code == SQLITE_ROW || !should_retry(sqlite3_db_handle(rows), code, &retries))
            return code;
    }
}

void sql_script(struct sql *sql, const char *script)
{
    while (!sql->error && *script) {
        sqlite3_stmt *statement = NULL;
        if (prepare(sql->db, script, &statement, &script) != SQLITE_OK)
            sql_note_error(sql);
        while (sql_next(sql, statement))
            continue;
        sqlite3_finalize(statement);
    }
}

sqlite3_file *sql_file(struct sql *sql, int which)
{
    sqlite3_file *file = NULL;
    if (!sql->error)
        sqlite3_file_control(sql->db, "main", which, &file);
    return file && file->pMethods ? file : NULL;
}

void sql_set_pragma(struct sql *sql, const char *name, int64_t value)
{
    char script[128];
    snprintf(script, sizeof script, "PRAGMA %s = %lld", name, (long long)value);
    sql_script(sql, script);
}

static int bind_repaired(struct sql *sql, sqlite3_stmt *statement, int index, struct text text)
{
    struct buffer repaired = {0};
    buffer_reserve(&repaired, text.size);
    utf8_append_repaired(&repaired, text);
    int code = sqlite3_bind_text(statement, index, repaired.data, (int)repaired.size, free);
    return sql_check_memory(sql, !repaired.failed) ? code : SQLITE_NOMEM;
}

static int bind_value(struct sql *sql, sqlite3_stmt *statement, int index,
                      const struct sql_value *value)
{
    switch (value->type) {
    case SQLITE_INTEGER:
        return sqlite3_bind_int64(statement, index, value->integer);
    case SQLITE_FLOAT:
        return sqlite3_bind_double(statement, index, value->real);
    case SQLITE_TEXT:
        return sqlite3_bind_text(statement, index, value->text.data, (int)value->text.size, NULL);
    case SQL_FOREIGN_TEXT:
        return bind_repaired(sql, statement, index, value->text);
    case SQLITE_BLOB:
        return sqlite3_bind_blob(statement, index, value->text.data, (int)value->text.size, NULL);
    default:
        return sqlite3_bind_null(statement, index);
    }
}

/* Preparing may disconnect a virtual table, and that empties the map. */
static sqlite3_stmt **prepare_and_keep(struct sql *sql, const char *statement)
{
    sqlite3_stmt *prepared = NULL;
    if (prepare(sql->db, statement, &prepared, NULL) != SQLITE_OK) {
        sql_note_error(sql);
        return NULL;
    }
    sqlite3_stmt **cached = hash_map_put(&sql->statements, MAP_KEY((uintptr_t)statement, 0));
    if (sql_check_memory(sql, cached) && cached)
        *cached = prepared;
    else
        sqlite3_finalize(prepared);
    return cached;
}

sqlite3_stmt *sql_bind(struct sql *sql, const char *statement, const struct sql_value *values)
{
    if (sql->error)
        return NULL;
    sqlite3_stmt **cached = hash_map_get(&sql->statements, MAP_KEY((uintptr_t)statement, 0));
    if (!cached && !(cached = prepare_and_keep(sql, statement)))
        return NULL;
    int code = SQLITE_OK;
    for (int index = 0; code == SQLITE_OK && values[index].type; index++)
        code = bind_value(sql, *cached, index + 1, &values[index]);
    if (code != SQLITE_OK) {
        sql_note_error(sql);
        return NULL;
    }
    return *cached;
}

bool sql_next(struct sql *sql, sqlite3_stmt *rows)
{
    if (!rows || sql->error)
        return false;
    int code = sql_step(rows);
    if (code != SQLITE_ROW && code != SQLITE_DONE)
        sql_note_error(sql);
    return code == SQLITE_ROW;
}

void sql_reset(sqlite3_stmt **rows)
{
    sqlite3_reset(*rows);
}

int64_t sql_first_int(struct sql *sql, sqlite3_stmt *rows, int64_t otherwise)
{
    bool has_value = sql_next(sql, rows) && sqlite3_column_type(rows, 0) != SQLITE_NULL;
    int64_t value = has_value ? sqlite3_column_int64(rows, 0) : otherwise;
    if (sqlite3_reset(rows) != SQLITE_OK)
        sql_note_error(sql);
    return value;
}

void sql_bind_row(struct sql *sql, sqlite3_stmt *statement, sqlite3_stmt *row)
{
    for (int column = 0; statement && column < sqlite3_column_count(row); column++) {
        if (sqlite3_bind_value(statement, column + 1, sqlite3_column_value(row, column)) !=
            SQLITE_OK)
            sql_note_error(sql);
    }
}

void sql_result_text(sqlite3_context *result, struct text text)
{
    /* Given a size, SQLite leaves out the NUL, and reallocates its copy to add one at first use. */
    char terminated[256];
    int size = (int)text.size;
    if (text.size > 0 && text.size < sizeof terminated && !memchr(text.data, 0, text.size)) {
        *(char *)mempcpy(terminated, text.data, text.size) = 0;
        text.data = terminated;
        size = -1;
    }
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): that is how SQLite defines SQLITE_TRANSIENT */
    sqlite3_result_text(result, text.data, size, SQLITE_TRANSIENT);
}

void sql_result(sqlite3_context *result, struct sql_value value)
{
    if (value.type == SQLITE_INTEGER)
        sqlite3_result_int64(result, value.integer);
    else if (value.type == SQLITE_FLOAT)
        sqlite3_result_double(result, value.real);
    else if (value.type == SQLITE_TEXT)
        sql_result_text(result, value.text);
}

struct text sql_column_text(sqlite3_stmt *row, int column)
{
    const char *text = (const char *)sqlite3_column_text(row, column);
    return text ? (struct text){text, (size_t)sqlite3_column_bytes(row, column)} : text_of("");
}

struct text sql_column_blob(sqlite3_stmt *row, int column)
{
    const char *bytes = sqlite3_column_blob(row, column);
    return bytes ? (struct text){bytes, (size_t)sqlite3_column_bytes(row, column)} : text_of("");
}

void sql_meta_text(struct sql *sql, const char *key, char *text, size_t size)
{
    SQL_ROWS row = SQL_QUERY(sql, "SELECT value FROM main.meta WHERE key = ?", sql_string(key));
    snprintf(text, size, "%s", sql_next(sql, row) ? sql_column_text(row, 0).data : "");
}
