/* A job whose steps have stopped, though none of its spans is stuck. */
#include "client/analysis/doctor/hang.h"
#include "client/analysis/doctor/process_checks.h"
#include "client/analysis/doctor/stall_rule.h"

static void list_stalls(struct view *view)
{
    struct sql *sql = &view->session.reader.sql;
    SQL_ROWS rows = SQL_QUERY(sql,
                              "SELECT process_id, job_key FROM processes JOIN doctor_jobs"
                              " USING (process_id) WHERE (has_steps OR pid = ?)"
                              " AND job_key NOT IN (SELECT job_key FROM doctor_hung)",
                              sql_int(SQL_META(sql, "trigger_pid", -1)));
    while (sql_next(sql, rows)) {
        struct stall stall;
        if (process_is_stalled(view, integer_at(rows, 0), &stall))
            SQL_RUN(sql, "INSERT INTO doctor_stalls VALUES (?, ?, ?, ?, ?, ?, ?)",
                    sql_int(integer_at(rows, 0)), sql_string(string_at(rows, 1)),
                    stall.step == NO_LABEL ? sql_null() : sql_int(stall.step), sql_int(stall.since),
                    sql_int(stall.until), sql_int_or_null(stall.usual), sql_int(stall.is_frozen));
    }
}

static void add_place(struct view *view, struct finding *finding, sqlite3_stmt *stall)
{
    struct sql *sql = &view->session.reader.sql;
    int64_t moment = MIN(row_int(stall, "until"), row_int(stall, "last_ts"));
    LOOK_AT(view, ((struct time_range){moment - 1, moment}));
    SQL_ROWS row = SQL_QUERY(
        sql,
        "SELECT substr(spans.name, 1, 120) FROM spans CROSS JOIN main.processes"
        " USING (process_id) WHERE spans.process_id = ? AND " IS_MAIN_THREAD " ORDER BY depth DESC",
        sql_int(row_int(stall, "process_id")));
    bool has_span = sql_next(sql, row);
    buffer_printf(&finding->summary, ", and %s %s", row_int(stall, "is_current") ? "is" : "was",
                  row_int(stall, "frozen") ? "frozen " : "");
    if (has_span)
        append_quoted(&finding->summary, "in ", string_at(row, 0));
    else
        buffer_append_string(&finding->summary, "in no span");
    finding_add_cell(finding, "span", cell_string(has_span ? string_at(row, 0) : NULL));
}

static void report(struct view *view, struct finding *finding, sqlite3_stmt *stall)
{
    int64_t ts = row_int(stall, "ts");
    int64_t usual = row_int(stall, "usual_dur");
    finding->is_fatal = true;
    finding->fatal = (struct fatality){row_int(stall, "process_id"), ts};
    finding->cost = row_int(stall, "open_dur");
    finding->window = (struct time_range){ts - MAX(2 * usual, SECOND), ts + finding->cost};
    buffer_printf(&finding->summary, "%s %s no step for %s since ", row_text(stall, "who"),
                  row_int(stall, "is_current") ? "has begun" : "began",
                  format_duration(finding->cost).text);
    if (row_text(stall, "step")[0])
        buffer_printf(&finding->summary, "step %s", row_text(stall, "step"));
    else
        buffer_append_string(&finding->summary, "it last did any work, nor any before");
    if (usual > 0)
        buffer_printf(&finding->summary, ", against one every %s", format_duration(usual).text);
    add_place(view, finding, stall);
    finding_add_row_from(finding, stall, "rank");
    hang_add_ranks(&view->session.reader, finding, stall);
    if (!row_int(stall, "frozen"))
        return;
    buffer_clear(&finding->advice);
    buffer_append_string(&finding->advice,
                         "the whole process stopped reporting: look for SIGSTOP (state T in ps; "
                         "`kill -CONT` ends that), a debugger, or a scheduler that suspended it");
}

/* Of a job's ranks, the one that is frozen or furthest behind holds up the rest. */
static void report_stalls(struct view *view, struct findings *findings)
{
    struct sql *sql = &view->session.reader.sql;
    SQL_ROWS stalls = SQL_QUERY(
        sql,
        "SELECT " WHO " AS who, process_id, until, last_ts, end_ts ISNULL AS is_current,"
        " rank, pid, host, processes, step, ts, until - ts AS open_dur, usual AS usual_dur,"
        " is_frozen AS frozen FROM (SELECT *, count(*) OVER (PARTITION BY job_key) AS processes,"
        "  row_number() OVER (PARTITION BY job_key ORDER BY is_frozen DESC, step, ts) AS place"
        "  FROM doctor_stalls) JOIN main.processes USING (process_id) WHERE place = 1"
        " ORDER BY ts DESC LIMIT " MOST_FINDINGS);
    while (sql_next(sql, stalls))
        report(view, findings_add(findings, "hang"), stalls);
}

void hang_add_stalls(struct view *view, struct findings *findings)
{
    struct sql *sql = &view->session.reader.sql;
    sql_script(sql, "CREATE TEMP TABLE doctor_stalls (process_id, job_key, step, ts, until, usual,"
                    " is_frozen)");
    list_stalls(view);
    report_stalls(view, findings);
    sql_script(sql, "DROP TABLE doctor_stalls");
}
