/* `spans` and the other event tables, as virtual tables that exist without being created. */
#pragma once

#include "schema/session/reader.h"

/* Columns are only ever appended, as users' queries may count on their order. */
struct event_table {
    const char *name;
    const struct table_column *columns; /* ended by one without a name */
    enum event_kind kind;
    bool is_subset;                             /* its rows are in another table too */
    bool (*has_row)(const struct event *event); /* NULL if every event of the kind has one */
};

/* Ended by one without a name. */
extern const struct event_table event_tables[];

/* The tables show what the selection, which must outlast them, lets through. `release`, which may
 * be NULL, is called with the reader once the connection has closed. Returns an SQLite code. */
int tables_register(struct reader *reader, const struct selection *selection,
                    void (*release)(struct reader *reader));
