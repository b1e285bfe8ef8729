/* SQLite opens files by name, and a file with a name outlives a program that is killed. */
#pragma once

#include "schema/sql.h"

/* Opens the file as a database, into an initialised `sql`. It has no journal and no locks,
 * and is never synced. The descriptor stays the caller's. */
void nameless_database_connect(struct sql *sql, int file);
