/* A process's steps. The running one has a row from its start, which grows at each commit. */
#include "schema/writer/state.h"

#define INFERRED_STEP_ARGS "{\"inferred\":true}"
#define FRAMEWORK_STEP_ARGS "{\"framework\":true}"

static enum step_source source_of(struct text args)
{
    if (text_equal(args, text_of(INFERRED_STEP_ARGS)))
        return STEP_INFERRED;
    return text_equal(args, text_of(FRAMEWORK_STEP_ARGS)) ? STEP_OF_FRAMEWORK : STEP_OF_PROGRAM;
}

static void delete_latest(struct writer *writer, struct process_state *process)
{
    SQL_RUN(&writer->sql, "DELETE FROM steps WHERE process_id = ? AND ts = ?", sql_int(process->id),
            sql_int(process->step.ts));
    process->step.is_open = false;
}

/* The step before takes the time in between, if it ended where the open one began. */
static void put_off_start(struct writer *writer, struct process_state *process, int64_t ts)
{
    delete_latest(writer, process);
    SQL_RUN(&writer->sql,
            "UPDATE steps SET dur = ?3 - ts WHERE process_id = ?1 AND ts + dur = ?2 AND"
            " ts = (SELECT max(ts) FROM steps WHERE process_id = ?1 AND ts < ?2)",
            sql_int(process->id), sql_int(process->step.ts), sql_int(ts));
}

/* A collector's steps give way to those of a source that knows better. */
static void make_way(struct writer *writer, struct process_state *process, enum step_source source,
                     int64_t number, int64_t ts)
{
    const struct step_progress *latest = &process->step;
    if (latest->source == STEP_OF_PROGRAM)
        return;
    if (source == STEP_OF_PROGRAM)
        SQL_RUN(&writer->sql,
                "DELETE FROM steps WHERE process_id = ? AND (open OR step >= ?) AND"
                " args IN ('" INFERRED_STEP_ARGS "', '" FRAMEWORK_STEP_ARGS "')",
                sql_int(process->id), sql_int(number));
    else if (latest->is_open && latest->source == source && latest->number == number)
        put_off_start(writer, process, ts);
    else if (latest->is_open && latest->source == STEP_INFERRED && source == STEP_OF_FRAMEWORK)
        delete_latest(writer, process);
}

void steps_begin(struct writer *writer, struct process_state *process, int64_t number, int64_t ts,
                 struct text args)
{
    if (ts >= writer->time.stop_ts)
        return;
    /* Two threads may start a step in the same nanosecond, and the time is the row's key. */
    ts = MAX(ts, process->step.ts + process->step.is_open);
    enum step_source source = source_of(args);
    make_way(writer, process, source, number, ts);
    steps_end(writer, process, ts, true);
    process->step.source = source;
    process->step.is_open = true;
    process->step.number = number;
    process->step.ts = ts;
    /* An INSERT ... SELECT into a table with a trigger would go through a temporary one. */
    SQL_RUN(&writer->sql,
            "INSERT OR REPLACE INTO steps VALUES ("
            "(SELECT job FROM processes WHERE process_id = ?4),"
            " (SELECT rank FROM processes WHERE process_id = ?4),"
            " (SELECT pid FROM processes WHERE process_id = ?4), ?1, ?2, 0, 1, ?3, ?4)",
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
        delete_latest(writer, process);
    process->step.is_open = false;
    process->step.ts = ts;
}

void steps_take_begin(struct writer *writer, const struct point *point)
{
    steps_begin(writer, writer->work.stream->process, point->value, point->ts,
                point->id == STEP_INFERRED       ? text_of(INFERRED_STEP_ARGS)
                : point->id == STEP_OF_FRAMEWORK ? text_of(FRAMEWORK_STEP_ARGS)
                                                 : batch_args_as_json(writer, point->args));
}

void steps_take_end(struct writer *writer, const struct point *point)
{
    struct process_state *process = writer->work.stream->process;
    if (point->id == STEP_OF_FRAMEWORK && point->value == STEP_IS_WITHDRAWN &&
        process->step.is_open && point->ts < writer->time.stop_ts)
        delete_latest(writer, process);
    else
        steps_end(writer, process, point->ts, true);
}

void steps_store(struct writer *writer, const struct process_state *process)
{
    if (process->step.is_open)
        set_extent(writer, process, process->seen.last_ts, true);
}

void steps_reload(struct writer *writer, struct process_state *process)
{
    SQL_ROWS row = SQL_QUERY(&writer->sql,
                             "SELECT open, step, ts + dur * (NOT open), args"
                             " FROM steps WHERE process_id = ? ORDER BY ts DESC",
                             sql_int(process->id));
    if (!sql_next(&writer->sql, row))
        return;
    process->step.is_open = sqlite3_column_int(row, 0);
    process->step.number = sqlite3_column_int64(row, 1);
    process->step.ts = sqlite3_column_int64(row, 2);
    process->step.source = source_of(sql_column_text(row, 3));
}
