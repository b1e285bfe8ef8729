/* The entry point of profd.so, which gives any SQLite the event tables. */
#include "client/analysis/tables/plain_views.h"
#include "client/analysis/tables/session_sql.h"
#include "client/analysis/tables/tables.h"
#include "schema/rows/redacted_rows.h"
#include "schema/session/session_file.h"
#include "schema/sqlite/sealed_file.h"

SQLITE_EXTENSION_INIT1

/* The first with iif, which the views may use. */
#define OLDEST_SQLITE 3032000

static const struct selection everything = {.from = INT64_MIN, .to = INT64_MAX};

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
        *message = sqlite3_mprintf("profd needs SQLite 3.32 or later, and this is %s; use "
                                   "`profctl query` or `profctl export --format sqlite`",
                                   sqlite3_libversion());
        return SQLITE_ERROR;
    }
    struct reader *reader = malloc(sizeof *reader);
    if (!reader)
        return SQLITE_NOMEM;
    reader_init(reader, db);
    /* Without a session there is nothing to hide; the event tables then say what is wrong. */
    if (SQL_INT(&reader->sql, 0, "SELECT application_id FROM pragma_application_id") ==
        SESSION_APPLICATION_ID) {
        sealed_file_attach(&reader->sql);
        plain_views_create(reader, &everything);
        redacted_rows_cover_tables(&reader->sql);
        views_create(&reader->sql, NULL);
    }
    sql_forget_statements(&reader->sql);
    reader->sql.error = 0;
    int code = tables_register(reader, &everything, free_reader);
    /* The views' functions leave statements, which only the end of a table's connection frees. */
    if (code == SQLITE_OK)
        sqlite3_exec(db, "SELECT 1 FROM spans WHERE 0", NULL, NULL, NULL);
    return code;
}
