#include "client/formats/export/sqlite_samples.h"

/* The columns of `stack_samples` that follow from the stack, and those before and after them. */
#define FIRST_COLUMNS "ts, dur, tid, step, state, system_call, holds_gil, gil_holder"
#define STACK_COLUMNS "function, file, line, user_function, user_file, user_line, stack"
#define LAST_COLUMNS "span_id, outline, thread_id, pid, process_id, host, rank, session"

enum {
    SAMPLE_COLUMN_COUNT = 16,
    STACK_COLUMN_COUNT = 7,
};

static const char tables_script[] =
    "CREATE TABLE sample_rows (ts INTEGER, dur INTEGER, tid INTEGER, step INTEGER, state TEXT,"
    " system_call TEXT, holds_gil INTEGER, gil_holder INTEGER, span_id INTEGER, outline INTEGER,"
    " thread_id INTEGER, pid INTEGER, process_id INTEGER, host TEXT, rank INTEGER, session TEXT,"
    " stack_id INTEGER);"
    "CREATE TABLE sample_stacks (stack_id INTEGER PRIMARY KEY, function TEXT, file TEXT,"
    " line INTEGER, user_function TEXT, user_file TEXT, user_line INTEGER, stack TEXT);"
    "CREATE VIEW stack_samples AS SELECT " FIRST_COLUMNS ", " STACK_COLUMNS ", " LAST_COLUMNS
    " FROM sample_rows LEFT JOIN sample_stacks USING (stack_id);";

/* The stacks themselves are only in the file, as they may not fit in memory. */
struct known_stacks {
    struct hash_map ids; /* by hash, and place among those with that hash */
    struct buffer latest;
    int64_t latest_id;
};

static void known_stacks_free(struct known_stacks *stacks)
{
    hash_map_free(&stacks->ids);
    buffer_free(&stacks->latest);
}

static void bind_columns(struct sql *out, sqlite3_stmt *insert, sqlite3_stmt *row, int first,
                         int count)
{
    for (int place = 0; !out->error && place < count; place++) {
        if (sqlite3_bind_value(insert, place + 1, sqlite3_column_value(row, first + place)) !=
            SQLITE_OK)
            sql_note_error(out);
    }
}

static int64_t insert_stack(struct sql *out, sqlite3_stmt *row)
{
    sqlite3_stmt *insert =
        SQL_QUERY(out, "INSERT INTO sample_stacks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)");
    bind_columns(out, insert, row, SAMPLE_COLUMN_COUNT, STACK_COLUMN_COUNT);
    sql_first_int(out, insert, 0);
    return out->error ? 0 : sqlite3_last_insert_rowid(out->db);
}

static int64_t find_or_insert(struct sql *out, struct known_stacks *stacks, sqlite3_stmt *row,
                              struct text stack)
{
    uint32_t hash = text_hash(stack);
    for (size_t place = 0; !out->error; place++) {
        int64_t *id = hash_map_put(&stacks->ids, MAP_KEY(hash, place));
        if (!id)
            sql_check_memory(out, false);
        else if (*id == 0)
            return *id = insert_stack(out, row);
        else if (SQL_INT(out, 0, "SELECT stack = ? FROM sample_stacks WHERE stack_id = ?",
                         sql_text(stack), sql_int(*id)))
            return *id;
    }
    return 0;
}

static int64_t stack_id_of(struct sql *out, struct known_stacks *stacks, sqlite3_stmt *row)
{
    struct text stack = sql_column_text(row, SAMPLE_COLUMN_COUNT + STACK_COLUMN_COUNT - 1);
    if (stacks->latest_id == 0 || !text_equal(stack, buffer_text(&stacks->latest))) {
        stacks->latest_id = find_or_insert(out, stacks, row, stack);
        buffer_clear(&stacks->latest);
        buffer_append(&stacks->latest, stack.data, stack.size);
        sql_check_memory(out, !stacks->latest.failed);
    }
    return stacks->latest_id;
}

static void insert_sample(struct sql *out, sqlite3_stmt *row, int64_t stack_id)
{
    sqlite3_stmt *insert = SQL_QUERY(
        out, "INSERT INTO sample_rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
    bind_columns(out, insert, row, 0, SAMPLE_COLUMN_COUNT);
    if (!out->error && sqlite3_bind_int64(insert, SAMPLE_COLUMN_COUNT + 1, stack_id) != SQLITE_OK)
        sql_note_error(out);
    sql_first_int(out, insert, 0);
}

int64_t sqlite_copy_stack_samples(struct sql *out, const struct export_job *job)
{
    struct sql *in = &job->session->reader.sql;
    CLEANUP(known_stacks_free) struct known_stacks stacks = {HASH_MAP_OF(int64_t)};
    sql_script(out, tables_script);
    SQL_ROWS rows = SQL_QUERY(in, "SELECT " FIRST_COLUMNS ", " LAST_COLUMNS ", " STACK_COLUMNS
                                  " FROM stack_samples");
    int64_t count = 0;
    for (; !out->error && sql_next(in, rows); count++) {
        insert_sample(out, rows, stack_id_of(out, &stacks, rows));
        if (count % 4096 == 0)
            notices_progress(job->notices, "exporting", 0, 0);
    }
    sql_script(out, "CREATE INDEX sample_rows_by_time ON sample_rows (ts)");
    return count;
}
