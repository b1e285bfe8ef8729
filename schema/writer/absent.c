/* Processes that were there before the writer started over, and have not been added again. */
#include "schema/writer/ends.h"
#include "schema/writer/parts.h"
#include "schema/writer/streams.h"

static bool is_absent(const struct process_state *process)
{
    LIST_FOR_EACH (struct stream_state, stream, &process->streams) {
        if (stream->is_attached)
            return false;
    }
    return !list_is_empty(&process->streams);
}

bool writer_has_absent(const struct writer *writer)
{
    LIST_FOR_EACH (struct process_state, process, &writer->processes) {
        if (is_absent(process))
            return true;
    }
    return false;
}

static bool is_gone(const struct writer *writer, const struct process_state *process)
{
    if (process->pid <= 0)
        return writer->last_ts > writer->resumed_ts + UNSEEN_PATIENCE;
    return procfs_has_ended((pid_t)process->pid);
}

void streams_close_absent(struct writer *writer, bool has_rebooted)
{
    LIST_FOR_EACH (struct process_state, process, &writer->processes) {
        if (!is_absent(process) || (!has_rebooted && !is_gone(writer, process)))
            continue;
        writer_record_loss(writer, process, "not_salvaged", process->last_ts, writer->last_ts, 0);
        LIST_FOR_EACH (struct stream_state, stream, &process->streams)
            stream_close(writer, stream, "unknown");
        process_free(writer, process);
    }
}

void writer_close_absent(struct writer *writer, int64_t time)
{
    if (writer->is_finished || !writer_has_absent(writer))
        return;
    writer_advance(writer, time);
    streams_close_absent(writer, false);
}

static void recall_steps(struct writer *writer, int64_t id, struct absent_process *absent)
{
    SQL_ROWS rows = SQL_QUERY(&writer->sql,
                              "SELECT * FROM (SELECT step, ts, dur, open FROM steps"
                              " WHERE process_id = ? ORDER BY ts DESC LIMIT ?) ORDER BY ts",
                              sql_int(id), sql_int(RECALLED_STEPS));
    while (sql_next(&writer->sql, rows))
        absent->steps[absent->step_count++] = (struct recalled_step){
            sqlite3_column_int64(rows, 0), sqlite3_column_int64(rows, 1) - writer->clock_offset,
            sqlite3_column_int64(rows, 2), sqlite3_column_int(rows, 3)};
    absent->end.has_made_step = absent->step_count > 0;
}

static void recall_activity(struct process_state *process, struct absent_process *absent)
{
    absent->end.is_in_step = process->step.is_open;
    LIST_FOR_EACH (struct stream_state, stream, &process->streams) {
        memcpy(absent->stream_id, &stream->key, sizeof absent->stream_id);
        absent->end.is_in_span |= stream_is_in_span(stream);
    }
}

void writer_visit_absent(struct writer *writer,
                         void (*visit)(void *context, const struct absent_process *process),
                         void *context)
{
    LIST_FOR_EACH (struct process_state, process, &writer->processes) {
        if (!is_absent(process))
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
        struct absent_process absent = {
            .pid = process->pid,
            .parent_pid = sqlite3_column_int64(row, 0),
            .uid = sqlite3_column_int64(row, 1),
            .name = sql_column_text(row, 2).data,
            .job = sql_column_text(row, 3).data,
            .rank = sqlite3_column_int64(row, 4),
            .last_time = process->last_ts - writer->clock_offset,
            .end = {.was_unwatched = true,
                    .lifetime = sqlite3_column_int64(row, 5),
                    .has_made_span = process->stats.count > 0 || sqlite3_column_int(row, 7),
                    .is_worker = sqlite3_column_int(row, 6)}};
        recall_steps(writer, process->id, &absent);
        recall_activity(process, &absent);
        visit(context, &absent);
    }
}

void writer_note_unreachable(struct writer *writer, int64_t from, int64_t to)
{
    writer_record_loss(writer, NULL, "not_connected", writer_ts_of(writer, from),
                       writer_advance(writer, to), 0);
}
