#include "client/profctl/cli/sql_table.h"

#include "client/profctl/cli/messages.h"

struct cell sql_table_cell(sqlite3_stmt *row, int column)
{
    switch (sqlite3_column_type(row, column)) {
    case SQLITE_INTEGER:
        return cell_number(CELL_INTEGER, sqlite3_column_int64(row, column));
    case SQLITE_FLOAT:
        return (struct cell){.kind = CELL_REAL, .real = sqlite3_column_double(row, column)};
    case SQLITE_TEXT:
        return cell_text(sql_column_text(row, column));
    case SQLITE_BLOB:
        return (struct cell){.kind = CELL_BLOB, .text = sql_column_blob(row, column)};
    default:
        return (struct cell){0};
    }
}

int sql_table_print(sqlite3_stmt *rows, enum table_format format)
{
    int code = sql_step(rows);
    int count = sqlite3_column_count(rows);
    AUTO_FREE const char **names = calloc((size_t)count + 1, sizeof *names);
    AUTO_FREE struct cell *cells = calloc((size_t)count + 1, sizeof *cells);
    if (!names || !cells)
        return SAY_FAILURE("out of memory");
    for (int column = 0; column < count; column++)
        names[column] = sqlite3_column_name(rows, column);
    AUTO_TABLE table = table_new(format, names, (size_t)count);
    for (; code == SQLITE_ROW && !ferror(stdout); code = sqlite3_step(rows)) {
        for (int column = 0; column < count; column++)
            cells[column] = sql_table_cell(rows, column);
        table_add_row(&table, cells);
    }
    if (code != SQLITE_ROW && code != SQLITE_DONE)
        return SAY_FAILURE("the query failed: %s", sqlite3_errmsg(sqlite3_db_handle(rows)));
    return table_end(&table);
}
