/* The entry point of profd.so, which gives any SQLite the event tables. */
#include "schema/reader/tables.h"

SQLITE_EXTENSION_INIT1

#define OLDEST_SQLITE 3031000

static void free_reader(struct reader *reader)
{
    reader_release(reader);
    free(reader);
}

__attribute__((visibility("default"))) int sqlite3_profd_init(sqlite3 *db, char **message,
                                                              const sqlite3_api_routines *api);

int sqlite3_profd_init(sqlite3 *db, char **message, const sqlite3_api_routines *api)
{
    SQLITE_EXTENSION_INIT2(api)
    if (sqlite3_libversion_number() < OLDEST_SQLITE) {
        *message = sqlite3_mprintf("profd needs SQLite 3.31 or later, and this is %s; use "
                                   "`profctl query` or `profctl export --format sqlite`",
                                   sqlite3_libversion());
        return SQLITE_ERROR;
    }
    struct reader *reader = malloc(sizeof *reader);
    if (!reader)
        return SQLITE_NOMEM;
    reader_init(reader, db);
    return tables_register(reader, free_reader);
}
