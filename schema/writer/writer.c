/* A writer's life: creating, resuming and finishing. */
#include "schema/writer/parts.h"

#include "schema/session/session_file.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static struct writer *writer_new(const char *path, const struct session_clock *clock)
{
    struct writer *writer = calloc(1, sizeof *writer);
    char *own_path = strdup(path);
    if (!writer || !own_path) {
        free(writer);
        free(own_path);
        return NULL;
    }
    writer->path = own_path;
    writer->output.sql = &writer->sql;
    writer->uncommitted_from = INT64_MAX;
    uses_forget(writer);
    tallies_init(writer);
    snprintf(writer->boot_id, sizeof writer->boot_id, "%s", clock->boot_id);
    writer->clock_offset = clock->offset;
    writer->stop_ts = WRITER_NEVER;
    writer->wall_drift = INT64_MIN;
    writer->space.disk = (struct spare_disk){INT64_MAX, INT64_MAX};
    writer->next_span_id = 1;
    writer->streams = HASH_MAP_OF(struct stream_state *);
    list_init(&writer->processes);
    return writer;
}

void writer_forget_state(struct writer *writer)
{
    LIST_FOR_EACH (struct process_state, process, &writer->processes)
        process_free(writer, process);
    names_forget(writer);
    writer->payers.listed_ts = 0;
    uses_forget(writer);
}

void writer_free(struct writer *writer)
{
    if (!writer)
        return;
    writer_forget_state(writer);
    rewrite_end(writer);
    sql_close(&writer->sql);
    hash_map_free(&writer->streams);
    hash_map_free(&writer->tallies);
    hash_map_free(&writer->uses.quotas);
    free(writer->payers.all);
    free(writer->pauses);
    free(writer->ends);
    batch_work_free(&writer->work);
    while (writer->shelved_count > 0)
        event_list_free(&writer->shelved[--writer->shelved_count]);
    chunk_output_free(&writer->output);
    free(writer->path);
    buffer_free(&writer->text);
    free(writer);
}

struct writer_status writer_status(const struct writer *writer)
{
    return (struct writer_status){
        .totals = writer->totals,
        .retention = writer->retention,
        .detail_from = writer->reach.whole_detail_ts - writer->clock_offset,
        .outline_from = writer->reach.whole_outline_ts - writer->clock_offset,
        .rewrite = writer->rewrite.status,
        .is_upkeep_failing = monotonic_now() < writer->upkeep_resumes,
        .is_paused = timeline_is_paused(writer),
    };
}

int64_t writer_ts_of(const struct writer *writer, int64_t time)
{
    return time + writer->clock_offset;
}

void writer_set_retention(struct writer *writer, const struct retention *retention)
{
    struct sql *sql = &writer->sql;
    writer->retention = *retention;
    writer_begin(writer);
    if (retention->is_rolling) {
        SQL_SET_META(sql, "keep", sql_int(retention->keep));
        SQL_SET_META(sql, "max_size", sql_int(retention->max_size));
        SQL_SET_META(sql, "outline", sql_int(retention->outline));
    }
    /* What is uncommitted was let in under the old budget, and may not fit a lower one. */
    if (writer->space.file_limit == 0)
        space_set_budget(writer, retention->max_size);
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
    writer->merging.next_start = monotonic_now() + SECOND;
    sqlite3_busy_timeout(writer->sql.db, WRITER_PATIENCE_MS);
    rewrite_watch_files(writer);
    *result = writer;
    return 0;
}

static void store_clock(struct writer *writer)
{
    SQL_SET_META(&writer->sql, "boot_id", sql_string(writer->boot_id));
    SQL_SET_META(&writer->sql, "clock_offset", sql_int(writer->clock_offset));
}

static void store_settings(struct writer *writer, const char *name,
                           const struct session_filter *filter)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    SQL_SET_META(&writer->sql, "name", sql_string(name));
    SQL_SET_META(&writer->sql, "host", sql_string(host));
    SQL_SET_META(&writer->sql, "release", sql_string(PROFD_RELEASE));
    SQL_SET_META(&writer->sql, "start_ts", sql_int(writer->start_ts));
    SQL_SET_META(&writer->sql, "filter_pid", sql_int_or_null(filter->pid));
    SQL_SET_META(&writer->sql, "filter_pid_start_tick", sql_int_or_null(filter->pid_start_tick));
    SQL_SET_META(&writer->sql, "filter_job", sql_string(filter->job[0] ? filter->job : NULL));
    SQL_SET_META(&writer->sql, "filter_run",
                 sql_string(filter->run_token[0] ? filter->run_token : NULL));
    store_clock(writer);
}

int writer_create(const char *path, const char *name, const struct session_settings *settings,
                  const struct session_clock *clock, struct writer **result,
                  struct failure *failure)
{
    struct writer *writer = writer_new(path, clock);
    if (!writer)
        return FAIL(failure, -ENOMEM, "out of memory");
    bool was_created = session_file_create(&writer->sql, path) == 0;
    writer->start_ts = writer->last_ts = writer->plain_from = settings->start + clock->offset;
    writer->follows_from = writer->start_ts;
    upkeep_load_reach(writer);
    writer_set_retention(writer, &settings->retention);
    shares_begin(writer);
    writer_stop_at(writer, settings->stop);
    store_settings(writer, name, &settings->filter);
    writer->wants_gpu = settings->wants_gpu;
    SQL_SET_META(&writer->sql, "wants_gpu", sql_int(settings->wants_gpu));
    int error = hand_over(writer, result, failure);
    if (error < 0 && was_created)
        session_file_remove(path);
    return error;
}

int writer_start_afresh(struct writer **writer, const char *name, struct session_settings settings,
                        int64_t now, struct failure *failure)
{
    struct writer *old = *writer;
    settings.retention = old->retention;
    settings.start = old->reach.outline_ts - old->clock_offset;
    settings.stop = old->stop_ts == WRITER_NEVER ? WRITER_NEVER : old->stop_ts - old->clock_offset;
    struct session_clock clock = {old->boot_id, now, old->clock_offset};
    struct writer *fresh = NULL;
    int error = writer_create(old->path, name, &settings, &clock, &fresh, failure);
    if (error < 0)
        return error;
    fresh->follows_from = writer_advance(fresh, now);
    fresh->next_span_id = old->next_span_id;
    uint64_t lost = old->totals.events + old->totals.lost + old->uncommitted.events;
    writer_record_loss(fresh, NULL, "file_damaged", fresh->start_ts,
                       MIN(fresh->follows_from, fresh->stop_ts), (int64_t)lost);
    tallies_carry_over_as_lost(fresh, old);
    if (timeline_is_paused(old))
        writer_set_paused(fresh, true, now);
    fresh->rewrite.status = (struct rewrite_status){.count = old->rewrite.status.count + 1,
                                                    .last_cause = REWRITE_FILE_DAMAGED,
                                                    .last_time = monotonic_now()};
    writer_free(old);
    *writer = fresh;
    return 0;
}

static void load_timeline(struct writer *writer, bool is_paused)
{
    struct sql *sql = &writer->sql;
    writer->start_ts = writer->plain_from = SQL_META(sql, "start_ts", 0);
    writer->stop_ts = SQL_META(sql, "stop_ts", WRITER_NEVER);
    writer->last_ts = SQL_META(sql, "last_ts", writer->start_ts);
    SQL_ROWS rows = SQL_QUERY(
        sql, "SELECT ts, ts + dur, events FROM losses WHERE reason = 'paused' ORDER BY ts");
    while (sql_next(sql, rows))
        timeline_add_pause(writer, (struct pause){sqlite3_column_int64(rows, 0),
                                                  sqlite3_column_int64(rows, 1),
                                                  sqlite3_column_int64(rows, 2), false});
    if (is_paused && writer->pause_count > 0)
        writer->pauses[writer->pause_count - 1].end = writer->plain_from = WRITER_NEVER;
}

static void start_again(struct writer *writer, int64_t now, bool was_stopped)
{
    writer->stop_ts = WRITER_NEVER;
    writer->follows_from = now;
    writer_record_loss(writer, NULL, "stopped", writer->last_ts, now, 0);
    if (was_stopped)
        SQL_RUN(&writer->sql, "UPDATE threads SET end_ts = ? WHERE end_ts IS NULL",
                sql_int(writer->last_ts));
}

static void load_settings(struct writer *writer, struct session_settings *settings)
{
    struct sql *sql = &writer->sql;
    settings->start = writer->start_ts - writer->clock_offset;
    settings->stop =
        writer->stop_ts == WRITER_NEVER ? WRITER_NEVER : writer->stop_ts - writer->clock_offset;
    struct session_filter *filter = &settings->filter;
    filter->pid = SQL_META(sql, "filter_pid", 0);
    filter->pid_start_tick = SQL_META(sql, "filter_pid_start_tick", 0);
    sql_meta_text(sql, "filter_job", filter->job, sizeof filter->job);
    sql_meta_text(sql, "filter_run", filter->run_token, sizeof filter->run_token);
    settings->wants_gpu = writer->wants_gpu = SQL_META(sql, "wants_gpu", false);
    settings->retention =
        (struct retention){SQL_META(sql, "keep", -1) >= 0, SQL_META(sql, "keep", 0),
                           SQL_META(sql, "max_size", 0), SQL_META(sql, "outline", 0)};
}

static void resume(struct writer *writer, const struct session_clock *clock, bool even_if_stopped,
                   struct session_settings *settings)
{
    struct sql *sql = &writer->sql;
    char text[BOOT_ID_SIZE];
    sql_meta_text(sql, "state", text, sizeof text);
    bool was_stopped = strcmp(text, "stopped") == 0;
    settings->is_paused = strcmp(text, "paused") == 0;
    load_timeline(writer, settings->is_paused);
    sql_meta_text(sql, "boot_id", text, sizeof text);
    bool has_rebooted = strcmp(text, clock->boot_id) != 0;
    /* A new boot's events must come after the old one's, whatever the wall clock says. */
    writer->clock_offset = has_rebooted ? MAX(clock->offset, writer->last_ts - clock->now)
                                        : SQL_META(sql, "clock_offset", clock->offset);
    int64_t now = writer->resumed_ts = clock->now + writer->clock_offset;
    writer->follows_from = writer->start_ts;
    upkeep_load_reach(writer);
    writer_begin(writer);
    if (even_if_stopped && (was_stopped || writer->stop_ts != WRITER_NEVER))
        start_again(writer, now, was_stopped);
    else
        /* Processes that came and went in the meantime have left no trace at all. */
        writer_record_loss(writer, NULL, "daemon_down", writer->last_ts, now, 0);
    load_settings(writer, settings);
    writer_set_retention(writer, &settings->retention);
    store_clock(writer);
    shares_begin(writer);
    tallies_resume(writer);
    reload_state(writer);
    writer_advance(writer, clock->now);
    if (has_rebooted)
        streams_close_absent(writer, true);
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
    if (!sql.error && !is_finished && SQL_META(&sql, "start_ts", 0) == 0)
        sql_fail(&sql, -EBADMSG, "it was never fully created; remove it with `profctl rm`");
    if (sql.error)
        *failure = sql.failure;
    return sql.error == 0 && is_finished ? -EALREADY : sql.error;
}

int writer_resume(const char *path, const struct session_clock *clock, bool even_if_stopped,
                  struct session_settings *settings, struct writer **result,
                  struct failure *failure)
{
    int error = check_unfinished(path, failure);
    if (error < 0 && !(error == -EALREADY && even_if_stopped))
        return error;
    struct writer *writer = writer_new(path, clock);
    if (!writer)
        return FAIL(failure, -ENOMEM, "out of memory");
    struct session_settings stored = {0};
    if (session_file_open(&writer->sql, path, true) == 0)
        resume(writer, clock, even_if_stopped, &stored);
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
        process_store(writer, process);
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
    /* After a failed attempt SQLite believes that it has left WAL mode, until it reads the file. */
    sql_script(sql,
               "SELECT count(*) FROM meta; PRAGMA wal_checkpoint; PRAGMA journal_mode = DELETE");
    int error = sql->error;
    sql->error = 0;
    if (error < 0)
        *failure = sql->failure;
    return error == -EBUSY ? -EAGAIN : error;
}

int writer_finish(struct writer *writer, struct failure *failure)
{
    /* What is pending when space is short is lost like the rest; the end itself is always stored.
     */
    if ((writer->is_short_of_space || writer->space.is_log_held) && !writer->is_finished)
        writer_commit(writer, failure);
    if (!writer->is_finished)
        close_everything(writer);
    int error = writer_commit(writer, failure);
    if (error == 0 && !writer->is_stopping)
        upkeep_finish(writer);
    if (error == 0)
        error = rewrite_before_leaving(writer, failure);
    return error < 0 ? error : leave_wal_mode(writer, failure);
}

void writer_suspend(struct writer *writer)
{
    struct failure ignored;
    if (rewrite_before_leaving(writer, &ignored) == 0 && !writer_has_uncommitted(writer))
        leave_wal_mode(writer, &ignored);
}
