/* Transactions, and turning one that cannot be committed into a counted loss. */
#include "schema/writer/parts.h"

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
    writer->must_recover = writer->sql.error != 0;
}

void writer_begin(struct writer *writer)
{
    if (writer->is_in_transaction)
        return;
    writer->is_in_transaction = true;
    writer->uncommitted_since = writer->last_ts;
    /* Whatever failed the last commit may have failed the recovery too, and be over by now. */
    if (writer->must_recover)
        recover(writer);
    space_begin(writer);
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

static void store_meta(struct writer *writer)
{
    struct sql *sql = &writer->sql;
    const char *state = timeline_is_paused(writer) ? "paused" : "recording";
    SQL_SET_META(sql, "state", sql_string(writer->is_finished ? "stopped" : state));
    SQL_SET_META(sql, "last_ts", sql_int(writer->last_ts));
    SQL_SET_META(sql, "stop_ts",
                 writer->stop_ts == WRITER_NEVER ? sql_null() : sql_int(writer->stop_ts));
    SQL_SET_META(sql, "next_span_id", sql_int(writer->next_span_id));
}

static void store_owed_loss(struct writer *writer)
{
    if (writer->owed.is_noted)
        SQL_RUN(&writer->sql,
                "DELETE FROM losses WHERE rowid = (SELECT max(rowid) FROM losses"
                " WHERE ts = ? AND reason = ? AND process_id IS NULL)",
                sql_int(writer->owed.start), sql_string(writer->owed.reason));
    struct writer_totals uncommitted = writer->uncommitted;
    writer_record_loss(writer, NULL, writer->owed.reason, writer->owed.start,
                       MIN(writer->owed.end, writer->stop_ts), writer->owed.events);
    writer->uncommitted = uncommitted;
}

static const char *reason_for(const struct writer *writer, int error)
{
    if (error == -EDEADLK)
        return "reader_blocking";
    if (error == -EDQUOT)
        return writer->is_short_of_space ? "no_space" : "over_budget";
    return "write_failed";
}

static void roll_back(struct writer *writer)
{
    uint64_t lost = writer->uncommitted.events + writer->uncommitted.lost;
    /* Events are stored some time after they happen, so the loss starts with the earliest. */
    int64_t start = MAX(MIN(writer->uncommitted_since, writer->uncommitted_from), writer->start_ts);
    if (!writer->owed.is_due) {
        writer->owed.reason = reason_for(writer, writer->sql.error);
        writer->owed.start = MIN(start, writer->stop_ts - 1);
    }
    writer->owed.end = writer->last_ts;
    writer->owed.events += (int64_t)lost;
    writer->owed.is_due = true;
    writer->totals.lost += lost;
    writer->is_finished = false;
    writer->wall_drift = INT64_MIN;

    recover(writer);
}

bool writer_has_uncommitted(const struct writer *writer)
{
    return writer->is_in_transaction || writer->owed.is_due;
}

static void settle(struct writer *writer, bool is_only_a_note)
{
    writer->totals.events += writer->uncommitted.events;
    writer->totals.lost += writer->uncommitted.lost;
    writer->owed.is_noted = true;
    if (!is_only_a_note)
        memset(&writer->owed, 0, sizeof writer->owed);
    writer->end_count = 0;
    for (size_t index = 0; index < writer->pause_count; index++)
        writer->pauses[index].has_changed = false;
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
    if (writer->is_short_of_space && !is_only_a_note && !writer->is_finished)
        sql_fail(&writer->sql, -EDQUOT,
                 "the folder is at its budget, or the disk at its floor of free space; remove "
                 "sessions with `profctl rm`, or change [disk] in the configuration");
    LIST_FOR_EACH (struct process_state, process, &writer->processes)
        process_store(writer, process);
    writer->buffered_bytes = 0;
    timeline_store(writer);
    store_meta(writer);
    if (writer->owed.is_due)
        store_owed_loss(writer);
    int64_t log_bytes = writer->space.log_bytes;
    space_commit(writer,
                 is_only_a_note || writer->is_finished ? TRANSACTION_ESSENTIAL : TRANSACTION_USUAL);

    int result = writer->sql.error;
    bool is_too_large = result == -EDQUOT && !writer->is_short_of_space;
    space_note_commit(writer,
                      is_too_large ? writer->space.log_limit : writer->space.log_bytes - log_bytes);
    if (result < 0) {
        *failure = writer->sql.failure;
        roll_back(writer);
    } else {
        settle(writer, is_only_a_note);
    }
    tallies_settle(writer, result == 0);
    writer->uncommitted = (struct writer_totals){0};
    writer->uncommitted_from = INT64_MAX;
    writer->is_in_transaction = false;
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
    if (writer->owed.is_due && !writer->is_in_transaction)
        commit(writer, true, &ignored);
}

void writer_set_short_of_space(struct writer *writer, bool is_short)
{
    writer->is_short_of_space = is_short;
}
