/* SQLite with less ceremony: cached statements, typed parameters, and an error that sticks. */
#pragma once

#include "common/failure.h"
#include "common/hash_map.h"
#include "common/text.h"

#include <errno.h>

#ifdef PROFD_SQLITE_EXTENSION
#include <sqlite3ext.h>
SQLITE_EXTENSION_INIT3
#else
#include <sqlite3.h>
#endif

/* Once `error` is set, every call does nothing, so a caller may check after a run of them. */
struct sql {
    sqlite3 *db;
    struct hash_map statements;
    int error;
    struct failure failure;
};

struct sql_value {
    int type;
    int64_t integer;
    double real;
    struct text text;
};

static inline struct sql_value sql_null(void)
{
    return (struct sql_value){.type = SQLITE_NULL};
}

static inline struct sql_value sql_int(int64_t value)
{
    return (struct sql_value){.type = SQLITE_INTEGER, .integer = value};
}

static inline struct sql_value sql_int_or_null(int64_t value)
{
    return value ? sql_int(value) : sql_null();
}

static inline struct sql_value sql_real(double value)
{
    return (struct sql_value){.type = SQLITE_FLOAT, .real = value};
}

static inline struct sql_value sql_text(struct text text)
{
    return (struct sql_value){.type = SQLITE_TEXT, .text = text};
}

static inline struct sql_value sql_string(const char *string)
{
    return string ? sql_text(text_of(string)) : sql_null();
}

/* A client's text, which is repaired as it is bound if it is not UTF-8. */
#define SQL_FOREIGN_TEXT 100
static inline struct sql_value sql_repaired(struct text text)
{
    return (struct sql_value){.type = SQL_FOREIGN_TEXT, .text = text};
}

static inline struct sql_value sql_blob(struct text bytes)
{
    return (struct sql_value){.type = SQLITE_BLOB, .text = bytes};
}

void sql_init(struct sql *sql, sqlite3 *db);

/* Finalizes the cached statements. The connection stays open. */
void sql_forget_statements(struct sql *sql);

/* Finalizes them and closes the connection. */
void sql_close(struct sql *sql);

/* Sets the error, unless there is one. `sql_note_error` takes it from the connection. */
void sql_fail(struct sql *sql, int error, const char *format, ...) PRINTF_LIKE(3);
void sql_note_error(struct sql *sql);

/* Returns `is_ok`, having set the error if memory ran out. */
static inline bool sql_check_memory(struct sql *sql, bool is_ok)
{
    if (UNLIKELY(!is_ok))
        sql_fail(sql, -ENOMEM, "out of memory");
    return is_ok;
}

/* Runs text that is not cached, and may hold several statements. */
void sql_script(struct sql *sql, const char *script);

/* `which` is SQLITE_FCNTL_FILE_POINTER or SQLITE_FCNTL_JOURNAL_POINTER. NULL if it is not open, as
 * for a database in memory. */
sqlite3_file *sql_file(struct sql *sql, int which);

/* For a pragma, which takes no parameters. */
void sql_set_pragma(struct sql *sql, const char *name, int64_t value);

/* `statement` must be a literal, as it is cached by address. Text parameters are not copied. */
sqlite3_stmt *sql_bind(struct sql *sql, const char *statement, const struct sql_value *values);

/* sqlite3_step, but it waits out a race that a read-only user has with the daemon. */
int sql_step(sqlite3_stmt *rows);

bool sql_next(struct sql *sql, sqlite3_stmt *rows);
void sql_reset(sqlite3_stmt **rows);
int64_t sql_first_int(struct sql *sql, sqlite3_stmt *rows, int64_t otherwise);

/* How many rows the last statement itself has changed; 0 after an error. */
static inline int64_t sql_changes(const struct sql *sql)
{
    return sql->error ? 0 : sqlite3_changes(sql->db);
}

/* The statement has a parameter for each of the row's columns. */
void sql_bind_row(struct sql *sql, sqlite3_stmt *statement, sqlite3_stmt *row);

/* For a function or a virtual table. Text is copied. */
void sql_result(sqlite3_context *result, struct sql_value value);
void sql_result_text(sqlite3_context *result, struct text text);

/* Empty for NULL. Good until the next row. */
struct text sql_column_text(sqlite3_stmt *row, int column);
struct text sql_column_blob(sqlite3_stmt *row, int column);

#define SQL_BIND_(sql, statement, ...)                                                             \
    sql_bind(sql, "" statement, (const struct sql_value[]){__VA_ARGS__})

/* Each takes the statement and then its parameters. */
#define SQL_QUERY(sql, ...) SQL_BIND_(sql, __VA_ARGS__, {0})
#define SQL_RUN(sql, ...) ((void)sql_first_int(sql, SQL_QUERY(sql, __VA_ARGS__), 0))
#define SQL_INT(sql, otherwise, ...) sql_first_int(sql, SQL_QUERY(sql, __VA_ARGS__), otherwise)

/* Empty if the session's `meta` has no such key. */
void sql_meta_text(struct sql *sql, const char *key, char *text, size_t size);

#define SQL_META(sql, key, otherwise)                                                              \
    SQL_INT(sql, otherwise, "SELECT value FROM main.meta WHERE key = ?", sql_string(key))
#define SQL_SET_META(sql, key, value)                                                              \
    SQL_RUN(sql, "INSERT OR REPLACE INTO meta VALUES (?, ?)", sql_string(key), value)

/* Declares a query's rows. Leaving the block ends its read transaction. */
#define SQL_ROWS CLEANUP(sql_reset) sqlite3_stmt *

/* Runs a query, and the loop's body for each `row`. */
#define SQL_FOR_EACH(row, sql, ...)                                                                \
    for (SQL_ROWS row = SQL_QUERY(sql, __VA_ARGS__); sql_next(sql, row);)

/* A plain sum that overflows would fail the whole query; this is exact, or else becomes real. */
#define SQL_EXACT_SUM(column)                                                                      \
    "CAST(total(" column " / 1000000) AS INTEGER) * 1000000 + sum(" column " % 1000000)"
