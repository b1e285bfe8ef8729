/* A process's steps. The running one has a row from its start, which grows at each commit. */
#include "schema/writer/state.h"

#define INFERRED_STEP_ARGS "{\"inferred\":true}"

void steps_begin(struct writer *writer, struct process_state *process, int64_t number, int64_t ts,
                 struct text args)
{
    if (ts >= writer->time.stop_ts)
        return;
    /* Two threads may start a step in the same nanosecond, and the time is the row's key. */
    ts = MAX(ts, process->step.ts + process->step.is_open);
    bool is_inferred = text_equal(args, text_of(INFERRED_STEP_ARGS));
    if (process->step.is_inferred && !is_inferred)
        SQL_RUN(&writer->sql,
                "DELETE FROM steps WHERE process_id = ? AND args = ? AND (open OR step >= ?)",
                sql_int(process->id), sql_string(INFERRED_STEP_ARGS), sql_int(number));
    steps_end(writer, process, ts, true);
    process->step.is_inferred = is_inferred;
    process->step.is_open = true;
    process->step.number = number;
    process->step.ts = ts;
    SQL_RUN(&writer->sql,
            "INSERT OR REPLACE INTO steps SELECT job, rank, pid, ?, ?, 0, 1, ?, process_id"
            " FROM processes WHERE process_id = ?",
            sql_int(number), sql_int(ts), sql_text(args), sql_int(process->id));
}

static void set_extent(struct writer *writer, const struct process_state *process, int64_t end,
                       bool is_open)
{
    SQL_RUN(&writer->sql,
            "UPDATE steps SET dur = max(? - ts, 0), open = ? WHERE process_id = ? AND ts = ?",
            sql_int(end), sql_int(is_open), sql_int(process->id), sql_int(process->step.ts));
}

void steps_end(struct writer *writer, struct process_state *process, int64_t ts, bool is_seen)
{
    if (!process->step.is_open)
        return;
    ts = MAX(ts, process->step.ts);
    if (timeline_keeps(&writer->time, process->step.ts, ts - process->step.ts))
        set_extent(writer, process, ts, !is_seen);
    else
        SQL_RUN(&writer->sql, "DELETE FROM steps WHERE process_id = ? AND ts = ?",
                sql_int(process->id), sql_int(process->step.ts));
    process->step.is_open = false;
    process->step.ts = ts;
}

void steps_take_begin(struct writer *writer, const struct point *point)
{
    steps_begin(writer, writer->work.stream->process, point->value, point->ts,
                point->id == 1 ? text_of(INFERRED_STEP_ARGS)
                               : batch_args_as_json(writer, point->args));
}

void steps_take_end(struct writer *writer, const struct point *point)
{
    steps_end(writer, writer->work.stream->process, point->ts, true);
}

void steps_store(struct writer *writer, const struct process_state *process)
{
    if (process->step.is_open)
        set_extent(writer, process, process->seen.last_ts, true);
}

void steps_reload(struct writer *writer, struct process_state *process)
{
    SQL_ROWS row =
        SQL_QUERY(&writer->sql,
                  "SELECT open, step, ts + dur * (NOT open), args = '" INFERRED_STEP_ARGS "'"
                  " FROM steps WHERE process_id = ? ORDER BY ts DESC",
                  sql_int(process->id));
    if (!sql_next(&writer->sql, row))
        return;
    process->step.is_open = sqlite3_column_int(row, 0);
    process->step.number = sqlite3_column_int64(row, 1);
    process->step.ts = sqlite3_column_int64(row, 2);
    process->step.is_inferred = sqlite3_column_int(row, 3);
}
