/* What the module of the event tables and that of the computed ones share. It is in tables.c. */
#pragma once

#include "schema/session/reader.h"

/* Shared by the modules of one connection. */
struct registration {
    struct reader *reader;
    const struct selection *selection;
    void (*release)(struct reader *reader);
    size_t module_count;
};

struct table {
    sqlite3_vtab base;
    struct reader *reader;
    const struct selection *selection;
    const struct event_table *events; /* it has either this or the next */
    const struct computed_table *computed;
    int column_count; /* without the hidden ones, nor a computed table's origin */
    int step_column;  /* of a computed table; -1 for none */
};

/* For xConnect: makes a copy of `model`. `columns` is "(name TYPE, …", without the hidden ones. It
 * refuses a database that is no session. */
int tables_connect(const struct registration *registration, struct table model,
                   struct buffer *columns, sqlite3_vtab **result, char **message);

/* For xDisconnect. */
int tables_disconnect(sqlite3_vtab *base);

int tables_report_error(struct table *table);

/* Hands a sticky error to SQLite, so that the next statement starts afresh. */
static inline int tables_outcome(struct table *table)
{
    return LIKELY(!table->reader->sql.error) ? SQLITE_OK : tables_report_error(table);
}
