/* `spans` and the other event tables, as virtual tables that exist without being created. */
#pragma once

#include "schema/session/reader.h"

/* Columns are only ever appended, as users' queries may count on their order. */
struct event_table {
    const char *name;
    enum event_kind kind;
    const struct table_column *columns;         /* ended by one without a name */
    bool (*has_row)(const struct event *event); /* NULL if every event of the kind has one */
    bool is_subset;                             /* its rows are in another table too */
};

/* Ended by one without a name. */
extern const struct event_table event_tables[];

/* The tables show what the selection, which must outlast them, lets through. `release`, which may
 * be NULL, is called with the reader once the connection has closed. Returns an SQLite code. */
int tables_register(struct reader *reader, const struct selection *selection,
                    void (*release)(struct reader *reader));

/* ---- For the modules ---- */

/* Shared by those of one connection. */
struct registration {
    struct reader *reader;
    const struct selection *selection;
    void (*release)(struct reader *reader);
    size_t module_count;
};

/* Each module's table begins with this. */
struct table_head {
    sqlite3_vtab base;
    struct reader *reader;
    const struct selection *selection;
};

/* For xConnect, with "(name TYPE, …)". It refuses a database that is no session. */
int tables_declare(sqlite3 *db, const char *columns, char **message);

/* For xDisconnect. */
int tables_disconnect(sqlite3_vtab *base);

int tables_report_error(sqlite3_vtab *table, struct reader *reader);

/* Hands a sticky error to SQLite, so that the next statement starts afresh. */
static inline int tables_outcome(sqlite3_vtab *table, struct reader *reader)
{
    return LIKELY(!reader->sql.error) ? SQLITE_OK : tables_report_error(table, reader);
}
