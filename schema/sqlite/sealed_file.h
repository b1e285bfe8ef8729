/*
 * Seals each page that a connection writes to its main file, and checks each that it reads there.
 * Damage is SQLITE_CORRUPT. SQLite itself sees zeros in a seal's place, so none reaches the log,
 * which has checksums of its own.
 */
#pragma once

#include "schema/sqlite/sql.h"

/* For a connection that is open already, whatever its VFS. */
void sealed_file_attach(struct sql *sql);

/* Before a backup, which writes the header that describes its pages last. */
void sealed_file_expect_copy(struct sql *copy, struct sql *source);

/* Before an empty database gets its first table. */
void sealed_file_make_room(struct sql *sql);

/* Has the log written in large blocks from now on. Call it in a transaction that writes. */
void sealed_file_gather_log(struct sql *sql);
