#include "client/analysis/stats/stacks.h"

#include "common/redact.h"
#include "schema/rows/row_conditions.h"
#include "schema/session/scan.h"

#define LATELY (10 * MINUTE)

enum {
    MOST_NOTED_DEATHS = 3
};

static void give_span(struct reader *reader, const struct stacks_request *request,
                      const struct loaded_chunk *chunk, const struct event *event, int64_t ts)
{
    struct sql *sql = &reader->sql;
    SQL_ROWS row = SQL_QUERY(sql,
                             "SELECT process.pid, rank, tid, host, process.name, thread.name"
                             " FROM main.processes AS process LEFT JOIN main.threads AS thread"
                             " ON thread_id = ? WHERE process.process_id = ?",
                             sql_int(chunk->ref.thread_id), sql_int(chunk->ref.process_id));
    if (!sql_next(sql, row))
        return;
    AUTO_BUFFER process = {0};
    AUTO_BUFFER thread = {0};
    AUTO_BUFFER args = {0};
    redact(&process, sql_column_text(row, 4), FORM_TEXT);
    redact(&thread, sql_column_text(row, 5), FORM_TEXT);
    event_append_args_object(&args, &chunk->list, event);
    struct step_finder step = {0};
    bool is_in_step = reader_find_step(reader, &step, chunk->ref.process_id, ts);
    struct stack_span span = {.thread_id = chunk->ref.thread_id,
                              .pid = label_in_column(row, 0),
                              .rank = label_in_column(row, 1),
                              .tid = label_in_column(row, 2),
                              .step = is_in_step ? step.number : NO_LABEL,
                              .dur = ts - event->ts,
                              .host = sql_column_text(row, 3),
                              .process = buffer_text(&process),
                              .thread = buffer_text(&thread),
                              .args = buffer_text(&args),
                              .name = reader_name(reader, event->name_id),
                              .event = event};
    request->take(request->context, &span);
}

/* Returns whether it was inside any. */
static bool give_process(struct reader *reader, const struct stacks_request *request,
                         int64_t process_id, int64_t ts)
{
    bool is_inside = false;
    CLEANUP(plan_free) struct plan plan = {0};
    plan_make(reader, &SELECT_ALL, EVENT_SPAN, &(struct plan_filter){ts, ts, process_id}, &plan);
    CLEANUP(span_walk_end) struct span_walk walk = {.reader = reader, .plan = &plan};
    for (const struct event *span; (span = span_walk_next(&walk));) {
        if (span_is_running_at(span, ts)) {
            give_span(reader, request, walk.chunk, span, ts);
            is_inside = true;
        }
    }
    return is_inside;
}

int stacks_find(struct session *session, const struct selection *selection,
                const struct stacks_request *request, struct notices *notices)
{
    int64_t moment = request->moment;
    struct reader *reader = &session->reader;
    SQL_FOR_EACH (rows, &reader->sql, "SELECT process_id, pid, last_ts" FROM_PROCESSES_OF_MOMENT,
                  sql_int(moment), sql_int(request->has_ended_ones)) {
        int64_t process_id = sqlite3_column_int64(rows, 0);
        int64_t ts = MIN(moment, sqlite3_column_int64(rows, 2));
        if (selection_has_process(selection, process_id) &&
            give_process(reader, request, process_id, ts) && moment - ts > USUAL_SILENCE)
            NOTICE(notices, "pid %lld is shown as it was %s earlier, when it was last heard from",
                   sqlite3_column_int64(rows, 1), format_duration(moment - ts).text);
    }
    return session_check(session, notices);
}

bool stacks_turn_to_ended(struct session *session, const struct selection *selection,
                          struct notices *notices)
{
    struct sql *sql = &session->reader.sql;
    bool has_running = !selection->processes;
    SQL_FOR_EACH (rows, sql, "SELECT process_id FROM main.processes WHERE end_ts IS NULL")
        has_running |= selection_has_process(selection, sqlite3_column_int64(rows, 0));
    if (!has_running) {
        NOTICE(notices, "none of those processes is running; this is where each was when it ended");
        return true;
    }
    int64_t now = session->summary.last_ts;
    SQL_ROWS rows = SQL_QUERY(
        sql,
        "SELECT process_id, pid, end_ts FROM main.processes WHERE end_ts > ? AND pid NOTNULL AND"
        " " HAS_FAILED " ORDER BY end_ts DESC",
        sql_int(now - LATELY));
    for (int count = 0; count < MOST_NOTED_DEATHS && sql_next(sql, rows);) {
        if (!selection_has_process(selection, sqlite3_column_int64(rows, 0)))
            continue;
        count++;
        long long pid = sqlite3_column_int64(rows, 1);
        NOTICE(notices, "pid %lld failed %s ago; --pid %lld shows where it was", pid,
               format_duration(MAX(now - sqlite3_column_int64(rows, 2), 0)).text, pid);
    }
    return false;
}

bool stacks_follow_all(struct session *session, const char *pids)
{
    return SQL_INT(&session->reader.sql, 0,
                   "SELECT NOT EXISTS (SELECT 1 FROM json_each(?) WHERE value NOT IN"
                   " (SELECT pid FROM main.processes WHERE end_ts IS NULL AND pid NOTNULL))",
                   sql_string(pids));
}
