/* A query's rows, read by the names of their columns. */
#pragma once

#include "schema/sqlite/sql.h"

struct rows {
    struct sql *sql;
    sqlite3_stmt *statement;
    bool is_peeked;
    bool has_row;
};

/* Declares `name` for a statement and its parameters. Leaving the block ends the query. */
#define ROWS(name, sql, ...)                                                                       \
    CLEANUP(rows_end) struct rows name##_query = {sql, SQL_QUERY(sql, __VA_ARGS__)};               \
    struct rows *const name = &name##_query

void rows_end(struct rows *rows);
bool rows_next(struct rows *rows);

/* Moves to the first row, which rows_next will give again. */
bool rows_peek(struct rows *rows);

/* A name that the query lacks is an error, which sticks in its `sql`. */
int row_column(const struct rows *row, const char *name);
int64_t row_int(const struct rows *row, const char *name);

/* Empty for NULL. Good until the next row. */
const char *row_text(const struct rows *row, const char *name);

struct sql_value row_value_at(const struct rows *row, int column);

static inline bool row_has(const struct rows *row, const char *name)
{
    return row_text(row, name)[0];
}
