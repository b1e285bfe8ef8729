#include "client/analysis/doctor/rows.h"

#include <errno.h>

void rows_end(struct rows *rows)
{
    sqlite3_reset(rows->statement);
}

bool rows_next(struct rows *rows)
{
    if (!rows->is_peeked)
        rows->has_row = sql_next(rows->sql, rows->statement);
    rows->is_peeked = false;
    return rows->has_row;
}

bool rows_peek(struct rows *rows)
{
    rows_next(rows);
    rows->is_peeked = true;
    return rows->has_row;
}

int row_column(const struct rows *row, const char *name)
{
    int count = sqlite3_column_count(row->statement);
    for (int column = 0; column < count; column++) {
        const char *own = sqlite3_column_name(row->statement, column);
        if (own && strcmp(own, name) == 0)
            return column;
    }
    sql_fail(row->sql, -EIO, "a query has no column '%s'; please report this", name);
    return count;
}

int64_t row_int(const struct rows *row, const char *name)
{
    return sqlite3_column_int64(row->statement, row_column(row, name));
}

const char *row_text(const struct rows *row, const char *name)
{
    return sql_column_text(row->statement, row_column(row, name)).data;
}

struct sql_value row_value_at(const struct rows *row, int column)
{
    switch (sqlite3_column_type(row->statement, column)) {
    case SQLITE_NULL:
        return sql_null();
    case SQLITE_INTEGER:
        return sql_int(sqlite3_column_int64(row->statement, column));
    case SQLITE_FLOAT:
        return sql_real(sqlite3_column_double(row->statement, column));
    default:
        return sql_text(sql_column_text(row->statement, column));
    }
}
