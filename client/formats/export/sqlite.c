/* Writes a window as ordinary indexed tables, for tools that load no extension. */
#include "client/formats/export/export.h"

#include "client/formats/export/sqlite_samples.h"
#include "schema/rows/redacted_rows.h"
#include "schema/session/counter_openings.h"
#include "schema/session/gaps.h"
#include "schema/session/nameless_database.h"
#include "schema/session/session_file.h"

/* `deaths` cannot stay a view: SQLite 3.40 allows no JSON function in one of an untrusted file. */
static const char *const plain_tables[] = {
    "meta",   "wall_clock", "processes", "threads",    "modules",  "steps",  "errors",
    "losses", "op_stats",   "gpus",      "gpu_status", "sessions", "deaths", "history"};

static const char finishing_script[] =
    "CREATE INDEX steps_by_number ON steps (step);"
    "CREATE UNIQUE INDEX processes_by_id ON processes (process_id);"
    "CREATE UNIQUE INDEX threads_by_id ON threads (thread_id);"
    "CREATE TABLE readme (topic TEXT, text TEXT);"
    "INSERT INTO readme VALUES ('what', 'A window of a profd session as ordinary tables. Times (ts)"
    " are nanoseconds since 1970; durations (dur) are nanoseconds.'), ('window', 'meta has its"
    " from_ts and to_ts. Events that overlap it keep their whole extent, and each counter has its"
    " last sample from before it.');";

struct copy {
    const struct export_job *job;
    struct reader *reader;
    struct sql out;
    struct origin origin;
};

#define ORIGIN_VALUES(origin)                                                                      \
    (origin)->pid, (origin)->id, (origin)->host, (origin)->rank, (origin)->session

static sqlite3_stmt *prepare(struct sql *sql, struct buffer *statement)
{
    sqlite3_stmt *prepared = NULL;
    if (!sql->error &&
        sqlite3_prepare_v2(sql->db, buffer_string(statement), -1, &prepared, NULL) != SQLITE_OK)
        sql_note_error(sql);
    return prepared;
}

static const char *type_of_computed(const char *table, const char *column)
{
    if (strcmp(table, "meta") == 0)
        return "BLOB";
    bool is_text = strcmp(column, "host") == 0 || strcmp(column, "session") == 0 ||
                   strcmp(column, "path") == 0 || strcmp(column, "aligned_by") == 0 ||
                   strcmp(column, "span") == 0 || strcmp(column, "kept_for") == 0 ||
                   redacted_rows_has_column(column);
    return is_text ? "TEXT" : "INTEGER";
}

static sqlite3_stmt *create_like(struct sql *out, const char *table, sqlite3_stmt *rows)
{
    AUTO_BUFFER create = {0};
    AUTO_BUFFER insert = {0};
    for (int column = 0; column < sqlite3_column_count(rows); column++) {
        const char *type = sqlite3_column_decltype(rows, column);
        const char *name = sqlite3_column_name(rows, column);
        char *definition =
            sqlite3_mprintf("\"%w\" \"%w\"", name, type ? type : type_of_computed(table, name));
        if (column == 0) {
            buffer_printf(&create, "CREATE TABLE %s ", table);
            buffer_printf(&insert, "INSERT INTO %s VALUES ", table);
        }
        buffer_printf(&create, "%s%s", column > 0 ? ", " : "(", definition ? definition : "");
        buffer_append_string(&insert, column > 0 ? ", ?" : "(?");
        sqlite3_free(definition);
    }
    buffer_append_byte(&create, ')');
    buffer_append_byte(&insert, ')');
    sql_script(out, buffer_string(&create));
    return prepare(out, &insert);
}

static int64_t copy_table(struct copy *copy, const char *table)
{
    struct sql *in = &copy->reader->sql;
    AUTO_BUFFER select = {0};
    buffer_printf(&select, "SELECT * FROM %s", table);
    sqlite3_stmt *rows = prepare(in, &select);
    sqlite3_stmt *insert = rows ? create_like(&copy->out, table, rows) : NULL;
    int64_t count = 0;
    for (; !copy->out.error && sql_next(in, rows); count++) {
        sql_bind_row(&copy->out, insert, rows);
        sql_first_int(&copy->out, insert, 0);
        if (count % 4096 == 0)
            notices_progress(copy->job->notices, "exporting", 0, 0);
    }
    sqlite3_finalize(insert);
    sqlite3_finalize(rows);
    return count;
}

static void add_counter_openings(struct copy *copy)
{
    struct reader *reader = copy->reader;
    CLEANUP(plan_free) struct plan plan = {0};
    CLEANUP(hash_map_free) struct hash_map openings = HASH_MAP_OF(struct counter_opening);
    plan_make(reader, copy->job->selection, EVENT_COUNTER, &PLAN_EVERYTHING, &plan);
    counters_find_openings(reader, copy->job->selection, &plan, &openings);
    MAP_FOR_EACH (const struct counter_opening, opening, &openings) {
        const struct name *name = reader_name(reader, (int64_t)opening.key.second);
        const struct origin *origin = origin_of(&copy->origin, reader, (int64_t)opening.key.first);
        SQL_RUN(
            &copy->out,
            "INSERT INTO counters (ts, name, category, value, args, pid, process_id, host, rank,"
            " session) VALUES (?, ?, ?, ?, '{}', ?, ?, ?, ?, ?)",
            sql_int(opening.value->ts), sql_text(name->text), sql_text(name->category),
            sql_real(opening.value->value), ORIGIN_VALUES(origin));
    }
}

/* What a live session has not received, or what could not be read, has no row in `losses`. */
static void add_pending_gaps(struct copy *copy, const struct export_result *result)
{
    for (const struct gap *gap = result->gaps; gap < result->gaps + result->gap_count; gap++) {
        if (!gap->is_pending)
            continue;
        const struct origin *origin = origin_of(&copy->origin, copy->reader, gap->process_id);
        SQL_RUN(&copy->out,
                "INSERT INTO losses (ts, dur, events, reason, pid, process_id, host, rank, session)"
                " VALUES (?, ?, nullif(?, -1), ?, ?, ?, ?, ?, ?)",
                sql_int(gap->from), sql_int(gap->to - gap->from), sql_int(gap->events),
                sql_string(gap->reason), ORIGIN_VALUES(origin));
    }
}

static int note_progress(void *notices)
{
    notices_progress(notices, "indexing", 0, 0);
    return 0;
}

static void begin_file(struct sql *out, int file)
{
    nameless_database_connect(out, file);
    sql_set_pragma(out, "cache_size", -8192);
    sql_set_pragma(out, "application_id", PLAIN_EXPORT_APPLICATION_ID);
    sql_set_pragma(out, "user_version", SESSION_FORMAT_VERSION);
    sql_script(out, "BEGIN");
}

static void index_event_table(struct sql *out, const struct event_table *table)
{
    const char *name = table->name;
    AUTO_BUFFER script = {0};
    if (table->kind == EVENT_SPAN)
        buffer_append_string(&script, "CREATE UNIQUE INDEX spans_by_id ON spans (id);"
                                      "CREATE INDEX spans_by_parent ON spans (parent_id);"
                                      "CREATE INDEX spans_by_time ON spans (ts);"
                                      "CREATE INDEX spans_by_name ON spans (name);");
    else if (kind_traits(table->kind)->is_level)
        buffer_printf(&script, "CREATE INDEX %s_by_name ON %s (name, ts);", name, name);
    else
        buffer_printf(&script, "CREATE INDEX %s_by_time ON %s (ts);", name, name);
    sql_script(out, buffer_string(&script));
}

static void copy_tables(struct copy *copy)
{
    const struct export_job *job = copy->job;
    struct export_result *result = job->result;
    struct selection selection = *job->selection;
    /* The stored statistics leave out spans that are still open. */
    selection.is_narrowed |= !session_is_stopped(&job->session->summary);
    session_enable_sql(job->session, &selection);
    SQL_ROWS pin = reader_pin(copy->reader);
    result->gaps = gaps_find(copy->reader, job->selection, &result->gap_count);
    for (const struct event_table *table = event_tables; table->name; table++)
        result->events += copy_table(copy, table->name) * !table->is_subset;
    for (size_t index = 0; computed_tables[index]; index++) {
        if (computed_tables[index] != &stack_samples_table &&
            computed_tables[index] != &process_accounts_table)
            copy_table(copy, computed_tables[index]->name);
    }
    result->events += sqlite_copy_stack_samples(&copy->out, job);
    for (size_t index = 0; index < COUNT_OF(plain_tables); index++)
        copy_table(copy, plain_tables[index]);
    add_counter_openings(copy);
    gaps_add_unread(copy->reader, job->selection, &result->gaps, &result->gap_count);
    if (result->gaps)
        add_pending_gaps(copy, result);
}

static void finish_file(struct sql *out, const struct export_job *job)
{
    SQL_RUN(out, "INSERT INTO meta VALUES ('from_ts', ?), ('to_ts', ?)",
            sql_int(job->selection->from), sql_int(job->selection->to));
    if (!out->error)
        sqlite3_progress_handler(out->db, 100000, note_progress, job->notices);
    for (const struct event_table *table = event_tables; table->name; table++)
        index_event_table(out, table);
    sql_script(out, finishing_script);
    views_write_portable(out);
    sql_script(out, "COMMIT");
}

static int write_tables(const struct export_job *job)
{
    struct copy copy = {job, &job->session->reader};
    sql_init(&copy.out, NULL);
    begin_file(&copy.out, job->output->file);
    copy_tables(&copy);
    finish_file(&copy.out, job);
    sql_close(&copy.out);
    buffer_free(&copy.origin.texts);
    if (!copy.out.error || copy.reader->sql.error)
        return 0;
    return FAIL_WITH_NOTICE(job->notices, -EIO, "cannot write %s: %s; it is as it was",
                            job->output->shown_path, copy.out.failure.message);
}

const struct export_format sqlite_format = {
    .name = "sqlite",
    .file = {".db .sqlite .sqlite3 .db3 ", "an SQLite file", "profctl export -o out.db",
             .is_database = true},
    .write = write_tables,
};
