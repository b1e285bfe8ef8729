#include "client/analysis/stats/stacks.h"

#include "common/clock.h"
#include "common/redact.h"
#include "schema/session/scan.h"

/* A process that is not frozen reports at least this often. */
#define USUAL_SILENCE (2 * SECOND)

static void keep_text(struct sql *sql, struct buffer *kept, struct text text)
{
    buffer_append(kept, text.data, text.size);
    sql_check_memory(sql, buffer_reserve(kept, 1) && !kept->failed);
}

static void keep_name(struct sql *sql, struct buffer *kept, sqlite3_stmt *row, int column)
{
    redact(kept, sql_column_text(row, column), FORM_TEXT);
    if (sqlite3_column_type(row, column) != SQLITE_NULL)
        keep_text(sql, kept, text_of(""));
}

static void add_owners(struct sql *sql, struct stack_span *span, const struct chunk_ref *chunk)
{
    SQL_ROWS row = SQL_QUERY(sql,
                             "SELECT process.pid, rank, tid, host, process.name, thread.name"
                             " FROM main.processes AS process LEFT JOIN main.threads AS thread"
                             " ON thread_id = ? WHERE process.process_id = ?",
                             sql_int(chunk->thread_id), sql_int(chunk->process_id));
    if (!sql_next(sql, row))
        return;
    span->pid = label_in_column(row, 0);
    span->rank = label_in_column(row, 1);
    span->tid = label_in_column(row, 2);
    if (sqlite3_column_type(row, 3) != SQLITE_NULL)
        keep_text(sql, &span->host, sql_column_text(row, 3));
    keep_name(sql, &span->process, row, 4);
    keep_name(sql, &span->thread, row, 5);
}

static void add_span(struct stacks *stacks, struct reader *reader, const struct loaded_chunk *chunk,
                     const struct event *event, int64_t ts)
{
    struct sql *sql = &reader->sql;
    if (!ARRAY_RESERVE(stacks->spans, stacks->capacity, stacks->count + 1)) {
        sql_check_memory(sql, false);
        return;
    }
    struct step_finder step = {0};
    bool is_in_step = reader_find_step(reader, &step, chunk->ref.process_id, ts);
    struct stack_span *span = &stacks->spans[stacks->count++];
    *span = (struct stack_span){.step = is_in_step ? step.number : NO_LABEL,
                                .depth = event->depth,
                                .dur = ts - event->ts,
                                .is_start_unknown = event->flags & EVENT_START_UNKNOWN};
    add_owners(sql, span, &chunk->ref);
    const struct name *name = reader_name(reader, event->name_id);
    keep_text(sql, &span->name, name->text);
    keep_text(sql, &span->category, name->category);
    if (event->arg_count > 0)
        event_append_args_object(&span->args, &chunk->list, event);
}

/* Returns whether it was inside any. */
static bool add_process(struct stacks *stacks, struct reader *reader, int64_t process_id,
                        int64_t ts)
{
    size_t count_before = stacks->count;
    CLEANUP(plan_free) struct plan plan = {0};
    plan_make(reader, &SELECT_ALL, EVENT_SPAN, &(struct plan_filter){ts, ts, process_id}, &plan);
    CLEANUP(span_walk_end) struct span_walk walk = {.reader = reader, .plan = &plan};
    for (const struct event *span; (span = span_walk_next(&walk));) {
        if (span_is_running_at(span, ts))
            add_span(stacks, reader, walk.chunk, span, ts);
    }
    return stacks->count > count_before;
}

int stacks_find(struct session *session, const struct selection *selection, int64_t moment,
                bool has_ended_ones, struct stacks *stacks, struct notices *notices)
{
    struct reader *reader = &session->reader;
    SQL_ROWS rows = SQL_QUERY(&reader->sql,
                              "SELECT process_id, pid, last_ts FROM main.processes"
                              " WHERE start_ts <= ?1 AND (?2 OR end_ts IS NULL OR end_ts >= ?1)"
                              " ORDER BY job, rank, pid, process_id",
                              sql_int(moment), sql_int(has_ended_ones));
    while (sql_next(&reader->sql, rows)) {
        int64_t process_id = sqlite3_column_int64(rows, 0);
        int64_t ts = MIN(moment, sqlite3_column_int64(rows, 2));
        if (selection_has_process(selection, process_id) &&
            add_process(stacks, reader, process_id, ts) && moment - ts > USUAL_SILENCE)
            NOTICE(notices, "pid %lld is shown as it was %s earlier, when it was last heard from",
                   sqlite3_column_int64(rows, 1), format_duration(moment - ts).text);
    }
    return session_check(session, notices);
}

void stacks_free(struct stacks *stacks)
{
    for (size_t index = 0; index < stacks->count; index++) {
        struct stack_span *span = &stacks->spans[index];
        buffer_free(&span->host);
        buffer_free(&span->process);
        buffer_free(&span->thread);
        buffer_free(&span->name);
        buffer_free(&span->category);
        buffer_free(&span->args);
    }
    free(stacks->spans);
}
