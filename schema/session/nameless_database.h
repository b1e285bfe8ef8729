/* SQLite opens files by name, and a file with a name outlives a program that is killed. */
#pragma once

#include "schema/sqlite/sql.h"

/* Opens the file as a database, into an initialised `sql`. It has no journal and no locks,
 * and is never synced. The descriptor stays the caller's. */
void nameless_database_connect(struct sql *sql, int file);

/* Between transactions, has the connection read another file, as if the first had been changed into
 * it. It must then only be read. SQLite notices a new schema only if its count of changes differs.
 */
bool nameless_database_exchange(struct sql *sql, int file);
