/* A writer's life: creating, resuming, committing, recovering from failure, finishing. */
#include "schema/writer/state.h"

#include "common/clock.h"
#include "schema/session_file.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define SET_META(writer, key, value)                                                               \
    SQL_RUN(&(writer)->sql, "INSERT OR REPLACE INTO meta VALUES (?, ?)", sql_string(key), value)

/* Readers of a live file hold no lock that a commit needs; anything longer is someone writing. */
enum {
    WRITER_PATIENCE_MS = 200
};

static struct writer *writer_new(const struct session_clock *clock)
{
    struct writer *writer = calloc(1, sizeof *writer);
    if (!writer)
        return NULL;
    snprintf(writer->boot_id, sizeof writer->boot_id, "%s", clock->boot_id);
    writer->clock_offset = clock->offset;
    writer->stop_ts = WRITER_NEVER;
    writer->wall_drift = INT64_MIN;
    writer->next_span_id = 1;
    writer->streams = HASH_MAP_OF(struct stream_state *);
    list_init(&writer->processes);
    return writer;
}

static void forget_state(struct writer *writer)
{
    LIST_FOR_EACH (struct process_state, process, &writer->processes)
        process_free(writer, process);
    string_table_free(&writer->name_cache);
}

void writer_free(struct writer *writer)
{
    if (!writer)
        return;
    forget_state(writer);
    sql_close(&writer->sql);
    hash_map_free(&writer->streams);
    free(writer->pauses);
    free(writer->ends);
    free(writer->cached_name_ids);
    batch_work_free(&writer->work);
    chunk_codec_free(&writer->codec);
    buffer_free(&writer->blob);
    buffer_free(&writer->text);
    free(writer);
}

void writer_begin(struct writer *writer)
{
    if (writer->is_in_transaction)
        return;
    writer->is_in_transaction = true;
    writer->uncommitted_since = writer->last_ts;
    SQL_RUN(&writer->sql, "BEGIN IMMEDIATE");
    streams_apply_ends_again(writer);
}

void writer_record_loss(struct writer *writer, const struct process_state *process,
                        const char *reason, int64_t start, int64_t end, int64_t events)
{
    if (start >= writer->stop_ts || end < writer->start_ts)
        return;
    /* Nobody knows how many of them fell within the session. */
    if (start < writer->start_ts || end > writer->stop_ts)
        events = 0;
    start = MAX(start, writer->start_ts);
    end = CLAMP(end, start, writer->stop_ts);
    writer->uncommitted.lost += (uint64_t)events;
    SQL_RUN(&writer->sql, "INSERT INTO losses VALUES (?, ?, ?, ?, ?, ?)", sql_int(start),
            sql_int(end - start), process ? sql_int(process->pid) : sql_null(),
            sql_int_or_null(events), sql_string(reason),
            process ? sql_int(process->id) : sql_null());
}

/* ---- Committing ---- */

static void store_meta(struct writer *writer)
{
    const char *state = timeline_is_paused(writer) ? "paused" : "recording";
    SET_META(writer, "state", sql_string(writer->is_finished ? "stopped" : state));
    SET_META(writer, "last_ts", sql_int(writer->last_ts));
    SET_META(writer, "stop_ts",
             writer->stop_ts == WRITER_NEVER ? sql_null() : sql_int(writer->stop_ts));
    SET_META(writer, "next_span_id", sql_int(writer->next_span_id));
}

static void roll_back(struct writer *writer)
{
    if (!writer->owed.is_due)
        writer->owed.start = writer->uncommitted_since;
    writer->owed.end = writer->last_ts;
    writer->owed.events += (int64_t)(writer->uncommitted.events + writer->uncommitted.lost);
    writer->owed.is_due = true;
    writer->totals.lost += writer->uncommitted.events + writer->uncommitted.lost;
    writer->is_finished = false;
    writer->wall_drift = INT64_MIN;

    writer->sql.error = 0;
    if (!sqlite3_get_autocommit(writer->sql.db))
        sql_script(&writer->sql, "ROLLBACK");
    /* Moving the log's pages into the file can free the room that the next commit needs. */
    sqlite3_wal_checkpoint_v2(writer->sql.db, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
    forget_state(writer);
    reload_state(writer);
}

bool writer_has_uncommitted(const struct writer *writer)
{
    return writer->is_in_transaction || writer->owed.is_due;
}

int writer_commit(struct writer *writer, struct failure *failure)
{
    if (!writer_has_uncommitted(writer))
        return 0;
    writer_begin(writer);
    LIST_FOR_EACH (struct process_state, process, &writer->processes)
        process_store(writer, process);
    writer->buffered_bytes = 0;
    timeline_store(writer);
    store_meta(writer);
    struct writer_totals added = writer->uncommitted;
    if (writer->owed.is_due)
        writer_record_loss(writer, NULL, "write_failed", writer->owed.start, writer->owed.end,
                           writer->owed.events);
    writer->uncommitted = added;
    SQL_RUN(&writer->sql, "COMMIT");

    int result = writer->sql.error;
    if (result < 0) {
        *failure = writer->sql.failure;
        roll_back(writer);
    } else {
        writer->totals.events += added.events;
        writer->totals.lost += added.lost;
        memset(&writer->owed, 0, sizeof writer->owed);
        writer->end_count = 0;
        for (size_t index = 0; index < writer->pause_count; index++)
            writer->pauses[index].has_changed = false;
    }
    writer->uncommitted = (struct writer_totals){0};
    writer->is_in_transaction = false;
    return result;
}

struct writer_totals writer_totals(const struct writer *writer)
{
    return writer->totals;
}

/* ---- Starting ---- */

static int hand_over(struct writer *writer, struct writer **result, struct failure *failure)
{
    int error = writer->sql.error;
    if (error < 0)
        *failure = writer->sql.failure;
    else
        error = writer_commit(writer, failure);
    if (error < 0) {
        writer_free(writer);
        return error;
    }
    sqlite3_busy_timeout(writer->sql.db, WRITER_PATIENCE_MS);
    *result = writer;
    return 0;
}

static void store_clock(struct writer *writer)
{
    SET_META(writer, "boot_id", sql_string(writer->boot_id));
    SET_META(writer, "clock_offset", sql_int(writer->clock_offset));
}

static void store_settings(struct writer *writer, const char *name,
                           const struct session_filter *filter)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    SET_META(writer, "name", sql_string(name));
    SET_META(writer, "host", sql_string(host));
    SET_META(writer, "release", sql_string(PROFD_RELEASE));
    SET_META(writer, "start_ts", sql_int(writer->start_ts));
    SET_META(writer, "filter_pid", sql_int_or_null(filter->pid));
    SET_META(writer, "filter_pid_start_tick", sql_int_or_null(filter->pid_start_tick));
    SET_META(writer, "filter_job", sql_string(filter->job[0] ? filter->job : NULL));
    SET_META(writer, "filter_run", sql_string(filter->run_token[0] ? filter->run_token : NULL));
    store_clock(writer);
}

int writer_create(const char *path, const char *name, const struct session_settings *settings,
                  const struct session_clock *clock, struct writer **result,
                  struct failure *failure)
{
    struct writer *writer = writer_new(clock);
    if (!writer)
        return FAIL(failure, -ENOMEM, "out of memory");
    bool was_created = session_file_create(&writer->sql, path) == 0;
    writer->start_ts = writer->last_ts = writer->plain_from = settings->start + clock->offset;
    writer_stop_at(writer, settings->stop);
    store_settings(writer, name, &settings->filter);
    int error = hand_over(writer, result, failure);
    if (error < 0 && was_created)
        session_file_remove(path);
    return error;
}

static int64_t meta_int(struct sql *sql, const char *key, int64_t otherwise)
{
    return SQL_INT(sql, otherwise, "SELECT value FROM meta WHERE key = ?", sql_string(key));
}

static void meta_text(struct sql *sql, const char *key, char *text, size_t size)
{
    SQL_ROWS row = SQL_QUERY(sql, "SELECT value FROM meta WHERE key = ?", sql_string(key));
    snprintf(text, size, "%s", sql_next(sql, row) ? sql_column_text(row, 0).data : "");
}

static void load_timeline(struct writer *writer, bool is_paused)
{
    struct sql *sql = &writer->sql;
    writer->start_ts = writer->plain_from = meta_int(sql, "start_ts", 0);
    writer->stop_ts = meta_int(sql, "stop_ts", WRITER_NEVER);
    writer->last_ts = meta_int(sql, "last_ts", writer->start_ts);
    SQL_ROWS rows = SQL_QUERY(
        sql, "SELECT ts, ts + dur, events FROM losses WHERE reason = 'paused' ORDER BY ts");
    while (sql_next(sql, rows))
        timeline_add_pause(writer, (struct pause){sqlite3_column_int64(rows, 0),
                                                  sqlite3_column_int64(rows, 1),
                                                  sqlite3_column_int64(rows, 2), false});
    if (is_paused && writer->pause_count > 0)
        writer->pauses[writer->pause_count - 1].end = writer->plain_from = WRITER_NEVER;
}

static void close_departed(struct writer *writer, bool has_rebooted, int64_t now)
{
    LIST_FOR_EACH (struct process_state, process, &writer->processes) {
        if (!has_rebooted && (kill((pid_t)process->pid, 0) == 0 || errno != ESRCH))
            continue;
        writer_record_loss(writer, process, "not_salvaged", process->last_ts, now, 0);
        LIST_FOR_EACH (struct stream_state, stream, &process->streams)
            stream_close(writer, stream, "unknown");
        process_free(writer, process);
    }
}

static void resume(struct writer *writer, const struct session_clock *clock,
                   struct session_settings *settings)
{
    struct sql *sql = &writer->sql;
    char text[BOOT_ID_SIZE];
    meta_text(sql, "state", text, sizeof text);
    settings->is_paused = strcmp(text, "paused") == 0;
    load_timeline(writer, settings->is_paused);
    meta_text(sql, "boot_id", text, sizeof text);
    bool has_rebooted = strcmp(text, clock->boot_id) != 0;
    /* A new boot's events must come after the old one's, whatever the wall clock says. */
    writer->clock_offset = has_rebooted ? MAX(clock->offset, writer->last_ts - clock->now)
                                        : meta_int(sql, "clock_offset", clock->offset);
    settings->start = writer->start_ts - writer->clock_offset;
    settings->stop =
        writer->stop_ts == WRITER_NEVER ? WRITER_NEVER : writer->stop_ts - writer->clock_offset;
    struct session_filter *filter = &settings->filter;
    filter->pid = meta_int(sql, "filter_pid", 0);
    filter->pid_start_tick = meta_int(sql, "filter_pid_start_tick", 0);
    meta_text(sql, "filter_job", filter->job, sizeof filter->job);
    meta_text(sql, "filter_run", filter->run_token, sizeof filter->run_token);

    writer_begin(writer);
    store_clock(writer);
    reload_state(writer);
    /* Processes that came and went in the meantime have left no trace at all. */
    int64_t now = clock->now + writer->clock_offset;
    writer_record_loss(writer, NULL, "daemon_down", writer->last_ts, now, 0);
    close_departed(writer, has_rebooted, now);
    writer_advance(writer, clock->now);
}

/* Looks without writing, so that finished sessions are left alone. */
static int check_unfinished(const char *path, struct failure *failure)
{
    CLEANUP(sql_close) struct sql sql = {0};
    session_file_open(&sql, path, false);
    bool is_finished = SQL_INT(&sql, 0,
                               "SELECT (SELECT application_id FROM pragma_application_id) != ?"
                               " OR ((SELECT value FROM meta WHERE key = 'state') = 'stopped'"
                               "  AND (SELECT journal_mode FROM pragma_journal_mode) != 'wal')",
                               sql_int(SESSION_APPLICATION_ID));
    if (!sql.error && !is_finished && meta_int(&sql, "start_ts", 0) == 0)
        sql_fail(&sql, -EBADMSG, "it was never fully created; remove it with `profctl rm`");
    if (sql.error)
        *failure = sql.failure;
    return sql.error == 0 && is_finished ? -EALREADY : sql.error;
}

int writer_resume(const char *path, const struct session_clock *clock,
                  struct session_settings *settings, struct writer **result,
                  struct failure *failure)
{
    int error = check_unfinished(path, failure);
    if (error < 0)
        return error;
    struct writer *writer = writer_new(clock);
    if (!writer)
        return FAIL(failure, -ENOMEM, "out of memory");
    struct session_settings stored = {0};
    if (session_file_open(&writer->sql, path, true) == 0)
        resume(writer, clock, &stored);
    error = hand_over(writer, result, failure);
    if (error == 0)
        *settings = stored;
    return error;
}

/* ---- Finishing ---- */

static void close_everything(struct writer *writer)
{
    writer_begin(writer);
    writer->stop_ts = writer->stop_ts == WRITER_NEVER ? writer->last_ts : writer->stop_ts;
    writer->last_ts = writer->stop_ts;
    LIST_FOR_EACH (struct process_state, process, &writer->processes) {
        LIST_FOR_EACH (struct stream_state, stream, &process->streams) {
            if (stream->until < writer->stop_ts)
                writer_record_loss(writer, process, "unresponsive", stream->until, writer->stop_ts,
                                   0);
            stream_close(writer, stream, NULL);
        }
        process_free(writer, process);
    }
    writer->is_finished = true;
}

/* A file in WAL mode cannot be opened by someone who may only read it. */
static int leave_wal_mode(struct writer *writer, struct failure *failure)
{
    struct sql *sql = &writer->sql;
    sql_forget_statements(sql);
    sqlite3_busy_timeout(sql->db, 0);
    sql_script(sql, "PRAGMA wal_checkpoint; PRAGMA journal_mode = DELETE");
    int error = sql->error;
    sql->error = 0;
    if (error < 0)
        *failure = sql->failure;
    return error == -EBUSY ? -EAGAIN : error;
}

int writer_finish(struct writer *writer, struct failure *failure)
{
    if (!writer->is_finished)
        close_everything(writer);
    int error = writer_commit(writer, failure);
    return error < 0 ? error : leave_wal_mode(writer, failure);
}
