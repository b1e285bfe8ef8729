/* Transactions, and turning one that cannot be committed into a counted loss. */
#include "schema/writer/state.h"

void writer_undo(struct writer *writer)
{
    writer->sql.error = 0;
    if (!sqlite3_get_autocommit(writer->sql.db))
        sql_script(&writer->sql, "ROLLBACK");
}

static void recover(struct writer *writer)
{
    writer_undo(writer);
    /* Moving the log's pages into the file can free the room that the next commit needs. */
    space_empty_log(writer);
    writer_forget_state(writer);
    reload_state(writer);
    writer->transaction.must_recover = writer->sql.error != 0;
}

void writer_begin(struct writer *writer)
{
    if (writer->transaction.is_open)
        return;
    writer->transaction.is_open = true;
    writer->transaction.began_ts = writer->time.last_ts;
    /* Whatever failed the last commit may have failed the recovery too, and be over by now. */
    if (writer->transaction.must_recover)
        recover(writer);
    space_begin(writer);
    streams_apply_ends_again(writer);
}

/* A steady trickle would otherwise take more room than the samples themselves. */
static bool add_to_recent_row(struct writer *writer, const struct process_state *process,
                              enum loss_id reason, int64_t end, int64_t events)
{
    if (!process || events == 0 || !(loss_reasons[reason].traits & LOSS_OF_SAMPLES))
        return false;
    SQL_RUN(&writer->sql,
            "UPDATE losses SET dur = max(dur, ?1 - ts), events = events + ?2 WHERE rowid = (SELECT"
            " rowid FROM losses WHERE ts BETWEEN ?1 - ?3 AND ?1 AND process_id = ?4 AND reason = ?5"
            " AND events > 0 ORDER BY ts DESC)",
            sql_int(end), sql_int(events), sql_int(MINUTE), sql_int(process->id),
            sql_string(loss_reasons[reason].name));
    return sql_changes(&writer->sql) > 0;
}

void writer_record_loss(struct writer *writer, const struct process_state *process,
                        enum loss_id reason, int64_t start, int64_t end, int64_t events)
{
    if (start >= writer->time.stop_ts || end < writer->time.start_ts)
        return;
    /* Nobody knows how many of them fell within the session. */
    if (start < writer->time.start_ts || end > writer->time.stop_ts)
        events = 0;
    start = MAX(start, writer->time.start_ts);
    end = CLAMP(end, start, writer->time.stop_ts);
    writer->counts.uncommitted.lost += (uint64_t)events;
    if (add_to_recent_row(writer, process, reason, end, events))
        return;
    SQL_RUN(&writer->sql, "INSERT INTO losses VALUES (?, ?, ?, ?, ?, ?)", sql_int(start),
            sql_int(end - start), process ? sql_int(process->pid) : sql_null(),
            sql_int_or_null(events), sql_string(loss_reasons[reason].name),
            process ? sql_int(process->id) : sql_null());
}

static void store_meta(struct writer *writer)
{
    struct sql *sql = &writer->sql;
    const char *state = timeline_is_paused(&writer->time) ? "paused" : "recording";
    SQL_SET_META(sql, "state", sql_string(writer->time.is_finished ? "stopped" : state));
    SQL_SET_META(sql, "last_ts", sql_int(writer->time.last_ts));
    SQL_SET_META(sql, "stop_ts",
                 writer->time.stop_ts == WRITER_NEVER ? sql_null() : sql_int(writer->time.stop_ts));
    SQL_SET_META(sql, "next_span_id", sql_int(writer->live.next_span_id));
}

static void store_owed_loss(struct writer *writer)
{
    if (writer->transaction.owed.is_noted)
        SQL_RUN(&writer->sql,
                "DELETE FROM losses WHERE rowid = (SELECT max(rowid) FROM losses"
                " WHERE ts = ? AND reason = ? AND process_id IS NULL)",
                sql_int(writer->transaction.owed.start),
                sql_string(loss_reasons[writer->transaction.owed.reason].name));
    struct writer_totals uncommitted = writer->counts.uncommitted;
    writer_record_loss(
        writer, NULL, writer->transaction.owed.reason, writer->transaction.owed.start,
        MIN(writer->transaction.owed.end, writer->time.stop_ts), writer->transaction.owed.events);
    writer->counts.uncommitted = uncommitted;
}

static enum loss_id reason_for(const struct writer *writer, int error)
{
    if (error == -EDEADLK)
        return LOSS_READER_BLOCKING;
    if (error == -EDQUOT)
        return writer->space.is_short ? LOSS_NO_SPACE : LOSS_OVER_BUDGET;
    return LOSS_WRITE_FAILED;
}

static void roll_back(struct writer *writer)
{
    uint64_t lost = writer->counts.uncommitted.events + writer->counts.uncommitted.lost;
    /* Events are stored some time after they happen, so the loss starts with the earliest. */
    int64_t start =
        MAX(MIN(writer->transaction.began_ts, writer->transaction.from_ts), writer->time.start_ts);
    if (!writer->transaction.owed.is_due) {
        writer->transaction.owed.reason = reason_for(writer, writer->sql.error);
        writer->transaction.owed.start = MIN(start, writer->time.stop_ts - 1);
    }
    writer->transaction.owed.end = writer->time.last_ts;
    writer->transaction.owed.events += (int64_t)lost;
    writer->transaction.owed.is_due = true;
    writer->counts.committed.lost += lost;
    writer->time.is_finished = false;
    writer->time.wall_drift = INT64_MIN;

    recover(writer);
}

bool writer_has_uncommitted(const struct writer *writer)
{
    return writer->transaction.is_open || writer->transaction.owed.is_due;
}

static void settle(struct writer *writer, bool is_only_a_note)
{
    writer->counts.committed.events += writer->counts.uncommitted.events;
    writer->counts.committed.lost += writer->counts.uncommitted.lost;
    writer->transaction.owed.is_noted = true;
    if (!is_only_a_note)
        memset(&writer->transaction.owed, 0, sizeof writer->transaction.owed);
    writer->live.end_count = 0;
    for (size_t index = 0; index < writer->time.pause_count; index++)
        writer->time.pauses[index].has_changed = false;
    space_tend_log(writer);
    if (writer->retention.is_rolling)
        space_measure(writer);
}

static void take_up_new_budget(struct writer *writer)
{
    space_set_budget(writer, writer->retention.max_size);
    space_tend_log(writer);
    space_measure(writer);
}

static int commit(struct writer *writer, bool is_only_a_note, struct failure *failure)
{
    writer_begin(writer);
    if (writer->space.is_short && !is_only_a_note && !writer->time.is_finished)
        sql_fail(&writer->sql, -EDQUOT,
                 "the folder is at its budget, or the disk at its floor of free space; remove "
                 "sessions with `profctl rm`, or change [disk] in the configuration");
    processes_store(writer);
    timeline_store(writer);
    store_meta(writer);
    if (writer->transaction.owed.is_due)
        store_owed_loss(writer);
    int64_t log_bytes = writer->space.log_bytes;
    space_commit(writer,
                 is_only_a_note || writer->time.is_finished ? COMMIT_ESSENTIAL : COMMIT_USUAL);

    int result = writer->sql.error;
    bool is_too_large = result == -EDQUOT && !writer->space.is_short;
    space_note_commit(writer,
                      is_too_large ? writer->space.log_limit : writer->space.log_bytes - log_bytes);
    if (result < 0) {
        *failure = writer->sql.failure;
        roll_back(writer);
    } else {
        settle(writer, is_only_a_note);
    }
    counts_settle(writer, result == 0);
    writer->counts.uncommitted = (struct writer_totals){0};
    writer->transaction.from_ts = INT64_MAX;
    writer->transaction.is_open = false;
    if (writer->space.budget != writer->retention.max_size && !writer->sql.error)
        take_up_new_budget(writer);
    return result;
}

int writer_commit(struct writer *writer, struct failure *failure)
{
    return writer_has_uncommitted(writer) ? commit(writer, false, failure) : 0;
}

void writer_note_loss(struct writer *writer)
{
    struct failure ignored;
    if (writer->transaction.owed.is_due && !writer->transaction.is_open)
        commit(writer, true, &ignored);
}

void writer_set_short_of_space(struct writer *writer, bool is_short)
{
    writer->space.is_short = is_short;
}
