#include "client/analysis/merge/member_reader.h"

#include "client/profctl/control/catalog.h"
#include "schema/sqlite/nameless_database.h"

#include <fcntl.h>
#include <unistd.h>

/* Offsets in SQLite's file header. */
enum {
    HEADER_FORMAT = 16,
    FORMAT_READ_VERSION = 3,
    ROLLBACK_JOURNAL = 1,
};

void turntable_close(struct turntable *turntable)
{
    if (turntable->is_connected) {
        catalog_close(&turntable->reader);
        close(turntable->file);
    }
    buffer_free(&turntable->schema);
    turntable->is_connected = false;
}

static void read_schema(struct sql *sql, struct buffer *schema)
{
    SQL_ROWS rows = SQL_QUERY(sql, "SELECT rootpage, sql FROM sqlite_master");
    while (sql_next(sql, rows)) {
        int64_t page = sqlite3_column_int64(rows, 0);
        struct text definition = sql_column_text(rows, 1);
        buffer_append(schema, &page, sizeof page);
        buffer_append(schema, definition.data, definition.size + 1);
    }
    sql_check_memory(sql, !schema->failed);
}

static bool exchange(struct turntable *turntable, int file, bool is_known)
{
    struct reader *reader = &turntable->reader;
    if (reader->sql.error || !sqlite3_get_autocommit(reader->sql.db) ||
        !nameless_database_exchange(&reader->sql, file))
        return false;
    reader_shed_memory(reader);
    reader->selection = (struct selection){.from = INT64_MIN, .to = INT64_MAX};
    if (is_known)
        return true;
    AUTO_BUFFER schema = {0};
    read_schema(&reader->sql, &schema);
    return !reader->sql.error && text_equal(buffer_text(&schema), buffer_text(&turntable->schema));
}

bool turntable_load(struct turntable *turntable, int file, uint64_t *generation)
{
    char format[sizeof turntable->format];
    if (pread(file, format, sizeof format, HEADER_FORMAT) != sizeof format ||
        format[FORMAT_READ_VERSION] != ROLLBACK_JOURNAL) {
        close(file);
        return false;
    }
    if (turntable->is_connected && memcmp(format, turntable->format, sizeof format) == 0 &&
        exchange(turntable, file, *generation == turntable->generation)) {
        *generation = turntable->generation;
        close(turntable->file);
        turntable->file = file;
        return true;
    }
    turntable_close(turntable);
    *generation = ++turntable->generation;
    turntable->is_connected = true;
    turntable->file = file;
    memcpy(turntable->format, format, sizeof format);
    struct sql *sql = &turntable->reader.sql;
    reader_init(&turntable->reader, NULL);
    nameless_database_connect(sql, file);
    if (!sql->error)
        sqlite3_db_config(sql->db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    read_schema(sql, &turntable->schema);
    return true;
}
