/* Processes that were there before the writer started over, and have not been added again. */
#include "schema/writer/ends.h"
#include "schema/writer/state.h"

static bool is_missing(const struct process_state *process)
{
    LIST_FOR_EACH (struct stream_state, stream, &process->streams) {
        if (stream->is_attached)
            return false;
    }
    return !list_is_empty(&process->streams);
}

bool writer_has_missing(const struct writer *writer)
{
    LIST_FOR_EACH (struct process_state, process, &writer->live.processes) {
        if (is_missing(process))
            return true;
    }
    return false;
}

static bool is_gone(const struct writer *writer, const struct process_state *process)
{
    if (process->pid <= 0)
        return writer->time.last_ts > writer->time.resumed_ts + UNSEEN_PATIENCE;
    return procfs_has_ended((pid_t)process->pid);
}

void streams_close_missing(struct writer *writer, bool has_rebooted)
{
    LIST_FOR_EACH (struct process_state, process, &writer->live.processes) {
        if (!is_missing(process) || (!has_rebooted && !is_gone(writer, process)))
            continue;
        writer_record_loss(writer, process, LOSS_NOT_SALVAGED, process->seen.last_ts,
                           writer->time.last_ts, 0);
        LIST_FOR_EACH (struct stream_state, stream, &process->streams)
            stream_close(writer, stream, "unknown");
        process_free(writer, process);
    }
}

void writer_close_missing(struct writer *writer, int64_t time)
{
    if (writer->time.is_finished || !writer_has_missing(writer))
        return;
    writer_advance(writer, time);
    streams_close_missing(writer, false);
}

static void recall_steps(struct writer *writer, int64_t id, struct recalled_process *recalled)
{
    SQL_FOR_EACH (rows, &writer->sql,
                  "SELECT * FROM (SELECT step, ts, dur, open FROM steps"
                  " WHERE process_id = ? ORDER BY ts DESC LIMIT ?) ORDER BY ts",
                  sql_int(id), sql_int(RECALLED_STEPS))
        recalled->steps[recalled->step_count++] =
            (struct recalled_step){sqlite3_column_int64(rows, 0),
                                   sqlite3_column_int64(rows, 1) - writer->time.clock_offset,
                                   sqlite3_column_int64(rows, 2), sqlite3_column_int(rows, 3)};
    recalled->end.has_made_step = recalled->step_count > 0;
}

static void recall_activity(struct process_state *process, struct recalled_process *recalled)
{
    recalled->end.is_in_step = process->step.is_open;
    LIST_FOR_EACH (struct stream_state, stream, &process->streams) {
        memcpy(recalled->stream_id, &stream->key, sizeof recalled->stream_id);
        recalled->end.is_in_span |= stream_is_in_span(stream);
    }
}

void writer_visit_missing(struct writer *writer,
                          void (*visit)(void *context, const struct recalled_process *process),
                          void *context)
{
    LIST_FOR_EACH (struct process_state, process, &writer->live.processes) {
        if (!is_missing(process))
            continue;
        SQL_ROWS row = SQL_QUERY(
            &writer->sql,
            "SELECT ppid, uid, name, ifnull(job, ''), ifnull(rank, -1), last_ts - start_ts,"
            " EXISTS (SELECT 1 FROM processes WHERE used_ts IS NULL AND pid = own.ppid AND pid > 0"
            "  AND (own.rank IS NULL OR rank = own.rank)),"
            " EXISTS (SELECT 1 FROM name_stats WHERE process_id = ?1"
            "  AND bucket_ts BETWEEN own.start_ts - ?2 AND own.start_ts + ?2)"
            " FROM processes AS own WHERE process_id = ?1",
            sql_int(process->id), sql_int(MINUTE));
        if (!sql_next(&writer->sql, row))
            continue;
        struct recalled_process recalled = {
            .pid = process->pid,
            .parent_pid = sqlite3_column_int64(row, 0),
            .uid = sqlite3_column_int64(row, 1),
            .name = sql_column_text(row, 2).data,
            .job = sql_column_text(row, 3).data,
            .rank = sqlite3_column_int64(row, 4),
            .last_time = process->seen.last_ts - writer->time.clock_offset,
            .end = {.was_unwatched = true,
                    .lifetime = sqlite3_column_int64(row, 5),
                    .has_made_span = process->stats.sums.count > 0 || sqlite3_column_int(row, 7),
                    .is_worker = sqlite3_column_int(row, 6)}};
        recall_steps(writer, process->id, &recalled);
        recall_activity(process, &recalled);
        visit(context, &recalled);
    }
}

void writer_note_unreachable(struct writer *writer, int64_t from, int64_t to)
{
    writer_record_loss(writer, NULL, LOSS_NOT_CONNECTED, writer_ts_of(writer, from),
                       writer_advance(writer, to), 0);
}
