#include "client/analysis/merge/shared_connection.h"

#include "schema/session/nameless_database.h"

#include <fcntl.h>
#include <unistd.h>

/* Offsets in SQLite's file header. */
enum {
    HEADER_FORMAT = 16,
    FORMAT_READ_VERSION = 3,
    ROLLBACK_JOURNAL = 1,
};

void shared_connection_close(struct shared_connection *shared)
{
    if (shared->is_connected) {
        reader_close(&shared->reader);
        close(shared->file);
    }
    buffer_free(&shared->schema);
    shared->is_connected = false;
}

static void read_schema(struct sql *sql, struct buffer *schema)
{
    SQL_FOR_EACH (rows, sql, "SELECT rootpage, sql FROM sqlite_master") {
        int64_t page = sqlite3_column_int64(rows, 0);
        struct text definition = sql_column_text(rows, 1);
        buffer_append(schema, &page, sizeof page);
        buffer_append(schema, definition.data, definition.size + 1);
    }
    sql_check_memory(sql, !schema->failed);
}

static bool exchange(struct shared_connection *shared, int file, bool is_known)
{
    struct reader *reader = &shared->reader;
    if (reader->sql.error || !sqlite3_get_autocommit(reader->sql.db) ||
        !nameless_database_exchange(&reader->sql, file))
        return false;
    reader_shed_memory(reader);
    if (is_known)
        return true;
    AUTO_BUFFER schema = {0};
    read_schema(&reader->sql, &schema);
    return !reader->sql.error && text_equal(buffer_text(&schema), buffer_text(&shared->schema));
}

bool shared_connection_load(struct shared_connection *shared, int file, uint64_t *generation)
{
    char format[sizeof shared->format];
    if (pread(file, format, sizeof format, HEADER_FORMAT) != sizeof format ||
        format[FORMAT_READ_VERSION] != ROLLBACK_JOURNAL) {
        close(file);
        return false;
    }
    if (shared->is_connected && memcmp(format, shared->format, sizeof format) == 0 &&
        exchange(shared, file, *generation == shared->generation)) {
        *generation = shared->generation;
        close(shared->file);
        shared->file = file;
        return true;
    }
    shared_connection_close(shared);
    *generation = ++shared->generation;
    shared->is_connected = true;
    shared->file = file;
    memcpy(shared->format, format, sizeof format);
    struct sql *sql = &shared->reader.sql;
    reader_init(&shared->reader, NULL);
    nameless_database_connect(sql, file);
    if (!sql->error)
        sqlite3_db_config(sql->db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    read_schema(sql, &shared->schema);
    return true;
}
