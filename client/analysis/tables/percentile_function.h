#pragma once

#include "schema/sqlite/sql.h"

/* Gives the connection the aggregate `profd_percentile(integer, percent)`, which passes over NULL.
 * Returns SQLite's code. */
int percentile_function_register(sqlite3 *db);
