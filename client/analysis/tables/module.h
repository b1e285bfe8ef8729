/* What the module of the event tables and that of the computed ones share.  */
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
    size_t cursor_size;
    int column_count; /* without the hidden ones, nor a computed table's origin */
    int step_column;  /* these two are of a computed table; -1 for none */
    int ts_column;
};

/* For xConnect: makes a copy of `model`. `columns` is "(name TYPE, …", without the hidden ones. It
 * refuses a database that is no session. */
int tables_connect(const struct registration *registration, struct table model,
                   struct buffer *columns, sqlite3_vtab **result, char **message);

/* For xOpen. The cursor starts zeroed. */
int tables_open(sqlite3_vtab *base, sqlite3_vtab_cursor **result);

#define TABLE_OF(cursor) ((struct table *)(cursor)->base.pVtab)

/* For xDisconnect. */
int tables_disconnect(sqlite3_vtab *base);

int tables_report_error(struct table *table);

/* Hands a sticky error to SQLite, so that the next statement starts afresh. */
static inline int tables_outcome(struct table *table)
{
    return LIKELY(!table->reader->sql.error) ? SQLITE_OK : tables_report_error(table);
}

/* `spans(from, to)`: any table of events, or computed from them, can be asked for another window
 * than the selection's. The arguments are conditions on two hidden columns, which come last. */
#define WINDOW_COLUMNS "window_from HIDDEN, window_to HIDDEN"

/* For the end of xBestIndex, with the number of other columns. It takes `idxNum` for itself. */
int window_arguments_choose(sqlite3_index_info *index, int column_count);

/* For the start of xFilter. The arguments are the last values, and are taken off their count. */
struct selection window_arguments_take(const struct selection *selection, int index_number,
                                       int *value_count, sqlite3_value **values);
