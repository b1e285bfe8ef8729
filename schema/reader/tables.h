/* `spans` and the other event tables, as virtual tables that exist without being created. */
#pragma once

#include "schema/reader/reader.h"

/* The tables show what the reader's selection lets through. `release`, which may be NULL, is
 * called with the reader once the connection has closed. Returns an SQLite code. */
int tables_register(struct reader *reader, void (*release)(struct reader *reader));
