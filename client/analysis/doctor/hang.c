/* A span that has been open far longer than usual, at the end of the window or of its process. */
#include "client/analysis/doctor/hang.h"

#include "client/analysis/doctor/failures.h"
#include "client/analysis/doctor/hang_rule.h"

enum {
    MOST_TRIED = 200,
    MOST_JOBS = 10,
};

void hang_look_inside(struct reader *reader, int64_t process_id, int64_t moment, int64_t until)
{
    struct selection whole = reader->selection;
    reader->selection = (struct selection){moment - 1, moment, whole.processes};
    SQL_RUN(&reader->sql,
            "INSERT INTO doctor_inside SELECT ?1, ?2, thread_id, tid, " IS_MAIN_THREAD ", depth,"
            " spans.name, ts, min(dur, ?3 - ts), open, spans.name = '" RENDEZVOUS_SPAN
            "', 0, NULL, NULL"
            " FROM spans CROSS JOIN main.processes USING (process_id)"
            " WHERE spans.process_id = ?1",
            sql_int(process_id), sql_int(moment), sql_int(until));
    SQL_RUN(&reader->sql,
            "INSERT INTO doctor_inside SELECT ?1, ?2, thread_id, (SELECT tid FROM main.threads"
            "  WHERE thread_id = collectives.thread_id), 0, NULL, name, ts,"
            " min(dur, ?3 - ts), open, 1, part = 'work', group_name, seq FROM collectives"
            " WHERE process_id = ?1 AND part <> 'kernel'",
            sql_int(process_id), sql_int(moment), sql_int(until));
    reader->selection = whole;
}

/* A timeout, or the death of another rank, ends the span shortly before its process dies. So a
 * process that failed is also looked at somewhat earlier, though not in a step that it finished. */
static void look_inside_all(struct reader *reader)
{
    SQL_ROWS rows = SQL_QUERY(
        &reader->sql,
        "SELECT process_id, min(last_ts, ?1) AS until, iif(end_ts <= ?1 AND (" HAS_ENDED_BADLY
        "  OR process_id IN (SELECT process_id FROM errors)), coalesce((SELECT"
        "  ts + iif(open, 0, dur) FROM main.steps WHERE process_id = own.process_id"
        "  ORDER BY ts DESC), start_ts), ?1) AS earliest"
        " FROM processes AS own WHERE last_ts > ?2 AND last_ts - start_ts >= ?3",
        sql_int(reader->selection.to), sql_int(reader->selection.from), sql_int(HANG_LEAST_AGE));
    while (sql_next(&reader->sql, rows)) {
        int64_t process_id = row_int(rows, "process_id");
        int64_t until = row_int(rows, "until");
        hang_look_inside(reader, process_id, until, until);
        for (int64_t back = SECOND / 2;
             back <= DOCTOR_LONGEST_DYING && until - back > row_int(rows, "earliest"); back *= 2)
            hang_look_inside(reader, process_id, until - back, until);
    }
}

/* One that has ended is judged a little before, as a timeout ends the spans inside it as well. */
static struct running_span running_span_of(sqlite3_stmt *span)
{
    int64_t age = row_int(span, "open_dur");
    return (struct running_span){.process_id = row_int(span, "process_id"),
                                 .thread_id = row_int(span, "thread_id"),
                                 .name = row_text(span, "name"),
                                 .innermost = row_text(span, "innermost"),
                                 .ts = row_int(span, "ts"),
                                 .moment = row_int(span, "ts") + age -
                                           (row_int(span, "has_ended") ? age / 10 : 0),
                                 .is_on_main_thread = row_int(span, "is_main"),
                                 .is_collective = row_int(span, "is_collective"),
                                 .is_async = row_int(span, "is_async")};
}

/* Nothing says how long a new name may take. So if it ended, as a last checkpoint does, only an
 * error speaks against it. */
static bool ended_well(struct sql *sql, sqlite3_stmt *span, const struct usual_times *usual)
{
    return row_int(span, "has_ended") && !usual->is_known &&
           (!row_int(span, "is_collective") ||
            strcmp(row_text(span, "name"), RENDEZVOUS_SPAN) == 0) &&
           !SQL_INT(sql, 0, "SELECT 1 FROM errors WHERE process_id = ? AND ts >= ?",
                    sql_int(row_int(span, "process_id")), sql_int(row_int(span, "ts")));
}

/* A span that ended before its process did is no hang if the process went on to another like it. */
static bool went_on(struct sql *sql, sqlite3_stmt *span)
{
    return SQL_INT(
        sql, 0, "SELECT 1 FROM spans WHERE process_id = ? AND name = ? AND ts >= ? AND tid = ?",
        sql_int(row_int(span, "process_id")), sql_string(row_text(span, "name")),
        sql_int(row_int(span, "ts") + row_int(span, "open_dur")), sql_int(row_int(span, "tid")));
}

static void report(struct reader *reader, struct finding *finding, sqlite3_stmt *span,
                   const struct usual_times *usual)
{
    int64_t ts = row_int(span, "ts");
    int64_t age = row_int(span, "open_dur");
    finding->is_fatal = row_int(span, "is_final");
    finding->fatal = (struct fatality){row_int(span, "process_id"), ts};
    finding->cost = age;
    finding->window = (struct time_range){ts - MAX(2 * usual->step, SECOND), ts + age};
    buffer_printf(&finding->summary, "%s %s in '%s' for %s", row_text(span, "who"),
                  row_int(span, "is_current") ? "has been" : "was", row_text(span, "span"),
                  format_duration(age).text);
    if (usual->is_known)
        buffer_printf(&finding->summary, " against a usual %s",
                      format_duration(usual->median).text);
    const char *innermost = row_text(span, "innermost_span");
    if (innermost[0] && strcmp(innermost, row_text(span, "span")) != 0)
        buffer_printf(&finding->summary, ", and within that in '%s'", innermost);
    finding_add_row_from(finding, span, "span");
    finding_add_cell(finding, "usual_dur",
                     usual->is_known ? cell_number(CELL_DURATION, usual->median)
                                     : (struct cell){0});
    hang_add_ranks(reader, finding, span);
    if (finding->is_fatal)
        SQL_RUN(&reader->sql, "INSERT INTO doctor_hung VALUES (?)",
                sql_string(row_text(span, "job_key")));
}

/* For each job and name, the oldest span in a process whose steps have stopped. A collective says
 * most, and after that the innermost span. */
static void list_suspects(struct sql *sql, const struct selection *window)
{
    SQL_RUN(
        sql,
        "CREATE TEMP TABLE doctor_suspects AS SELECT " WHO
        " AS who, process_id, thread_id, job_key, own.name,"
        " is_main, is_collective, is_async, group_name, seq, depth, open AND end_ts ISNULL AS "
        "is_current,"
        " open OR coalesce(end_ts - ts - age <= ?2 AND moment < min(last_ts, ?3), 0) AS is_final,"
        " (SELECT name FROM doctor_inside WHERE process_id = own.process_id AND moment = own.moment"
        "  AND thread_id = own.thread_id ORDER BY depth DESC) AS innermost,"
        " NOT open AND ts + age < min(last_ts, ?3) AS has_ended,"
        " substr(own.name, 1, 120) AS span, rank, pid, tid, host, ts, max(age) AS open_dur"
        " FROM doctor_inside AS own JOIN main.processes USING (process_id)"
        " JOIN doctor_jobs USING (process_id) WHERE age >= ?1"
        " AND NOT EXISTS (SELECT 1 FROM main.steps WHERE process_id = own.process_id"
        "  AND ts > own.ts + age / 2 AND ts < own.moment)"
        " AND NOT EXISTS (SELECT 1 FROM doctor_losses AS lost WHERE process_id = own.process_id"
        "  AND reason IN ('paused', 'stopped') AND lost.end_ts > own.ts AND lost.ts < own.moment)"
        " GROUP BY job_key, own.name, is_collective, is_main",
        sql_int(HANG_LEAST_AGE), sql_int(DOCTOR_LONGEST_DYING), sql_int(window->to));
}

static void examine_suspects(struct reader *reader, struct findings *findings)
{
    struct sql *sql = &reader->sql;
    SQL_ROWS spans =
        SQL_QUERY(sql, "SELECT dense_rank() OVER (ORDER BY job_ts DESC, job_key) AS job_number, *,"
                       " iif(is_collective, NULL, substr(innermost, 1, 120)) AS innermost_span"
                       " FROM (SELECT max(ts) OVER (PARTITION BY job_key) AS job_ts, *"
                       "  FROM doctor_suspects) ORDER BY job_number, is_collective DESC,"
                       " is_main DESC, depth DESC, open_dur DESC");
    int64_t reported_job = 0;
    for (size_t tried = 0, jobs = 0;
         tried < MOST_TRIED && jobs < MOST_JOBS && sql_next(sql, spans);) {
        if (row_int(spans, "job_number") == reported_job)
            continue;
        struct running_span span = running_span_of(spans);
        struct usual_times usual = {0};
        bool is_stuck = span_is_stuck(reader, &span, &usual);
        /* Idle workers are many, and cheap to pass over. */
        tried += !name_is_idle(text_of(span.innermost));
        if (!is_stuck || ended_well(sql, spans, &usual) || went_on(sql, spans))
            continue;
        report(reader, findings_add(findings, "hang"), spans, &usual);
        reported_job = row_int(spans, "job_number");
        jobs++;
    }
}

void check_hang(struct view *view, struct findings *findings)
{
    struct sql *sql = &view->session.reader.sql;
    sql_script(
        sql, "CREATE TEMP TABLE doctor_inside (process_id INTEGER, moment, thread_id, tid, is_main,"
             " depth, name, ts, age, open, is_collective, is_async, group_name, seq);"
             "CREATE INDEX temp.doctor_inside_by_process ON doctor_inside (process_id);"
             "CREATE TEMP TABLE doctor_ranks (process_id INTEGER, rank, pid, host, last_ts,"
             " end_reason, span, open_dur, step, last_seq, state);"
             "CREATE TEMP TABLE doctor_entered (process_id INTEGER, group_name, seq, group_size,"
             " ts); CREATE TEMP TABLE doctor_hung (job_key)");
    look_inside_all(&view->session.reader);
    list_suspects(sql, &view->session.reader.selection);
    examine_suspects(&view->session.reader, findings);
    hang_add_stalls(view, findings);
    sql_script(sql, "DROP TABLE doctor_inside; DROP TABLE doctor_ranks; DROP TABLE doctor_entered;"
                    "DROP TABLE doctor_suspects; DROP TABLE doctor_hung");
}
