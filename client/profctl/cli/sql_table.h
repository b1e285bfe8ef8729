/* Printing the rows of an SQL statement. */
#pragma once

#include "client/profctl/cli/table.h"
#include "schema/sqlite/sql.h"

struct cell sql_table_cell(sqlite3_stmt *row, int column);

/* Gives an exit status. */
int sql_table_print(sqlite3_stmt *rows, enum table_format format);
