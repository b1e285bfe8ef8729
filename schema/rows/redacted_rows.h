/* A session of an older release or client may hold secrets. Rows lose them on their way out. */
#pragma once

#include "schema/sqlite/sql.h"

/* Whether a column of that name is redacted. All of those hold text, but for `meta.value`. */
bool redacted_rows_has_column(const char *column);

/* Like sql_bind_row, for a row of a session's plain tables. */
void redacted_rows_bind(struct sql *sql, sqlite3_stmt *statement, sqlite3_stmt *row);

/* Puts temporary views in front of those tables, or of the views that already stand for them. */
void redacted_rows_cover_tables(struct sql *sql);
