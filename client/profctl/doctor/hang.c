/* A span that has been open far longer than usual, at the end of the window or of its process. */
#include "client/profctl/doctor/hang.h"

enum {
    LEAST_HISTORY = 3,
    MOST_HISTORY = 300,
    TIMES_THE_MEDIAN = 20,
    TIMES_THE_LONGEST = 2,
    TIMES_THE_STEP = 3,
    TIMES_THE_STEP_IF_NEW = 20,
    MOST_TRIED = 200,
    MOST_JOBS = 5,
};

#define LEAST_AGE SECOND
#define LEAST_AGE_IF_ALL_IS_NEW (30 * SECOND)
#define LONGEST_DYING (16 * SECOND)

void hang_look_inside(struct reader *reader, int64_t process_id, int64_t moment, int64_t until)
{
    struct selection whole = reader->selection;
    reader->selection = (struct selection){moment - 1, moment, whole.processes};
    SQL_RUN(&reader->sql,
            "INSERT INTO doctor_inside SELECT ?1, ?2, thread_id, tid, " IS_MAIN_THREAD ", depth,"
            " spans.name, ts, min(dur, ?3 - ts), open, 0, 0, NULL, NULL"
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
        "SELECT process_id, min(last_ts, ?1) AS until, iif(end_ts <= ?1 AND (end_reason = 'abrupt'"
        "  OR process_id IN (SELECT process_id FROM errors)), coalesce((SELECT ts + iif(open, 0, "
        "dur)"
        "  FROM main.steps WHERE process_id = own.process_id ORDER BY ts DESC), start_ts), ?1) AS "
        "earliest"
        " FROM processes AS own WHERE last_ts > ?2 AND last_ts - start_ts >= ?3",
        sql_int(reader->selection.to), sql_int(reader->selection.from), sql_int(LEAST_AGE));
    while (sql_next(&reader->sql, rows)) {
        int64_t process_id = row_int(rows, "process_id");
        int64_t until = row_int(rows, "until");
        hang_look_inside(reader, process_id, until, until);
        for (int64_t back = SECOND / 2;
             back <= LONGEST_DYING && until - back > row_int(rows, "earliest"); back *= 2)
            hang_look_inside(reader, process_id, until - back, until);
    }
}

struct history {
    int64_t count;
    int64_t median;
    int64_t longest;
    int64_t step; /* the median of the latest; 0 if there are too few */
};

/* What is usual is not for the window to say, which may hold nothing but the hang. */
static struct history history_of(struct reader *reader, sqlite3_stmt *span)
{
    struct sql *sql = &reader->sql;
    struct selection whole = reader->selection;
    reader->selection = (struct selection){INT64_MIN, row_int(span, "ts"), whole.processes};
    struct sql_value process = sql_int(row_int(span, "process_id"));
    SQL_ROWS rows = SQL_QUERY(
        sql,
        "SELECT dur FROM (SELECT dur FROM spans WHERE NOT ?1 AND process_id = ?2 AND name = ?3"
        "  AND ts + dur <= ?4 UNION ALL SELECT dur FROM async_spans WHERE ?1 AND process_id = ?2"
        "  AND name = ?3 AND ts + dur <= ?4 LIMIT ?5) ORDER BY dur",
        sql_int(row_int(span, "is_async")), process, sql_string(row_text(span, "name")),
        sql_int(row_int(span, "ts")), sql_int(MOST_HISTORY));
    int64_t durations[MOST_HISTORY] = {0};
    int64_t count = 0;
    while (count < MOST_HISTORY && sql_next(sql, rows))
        durations[count++] = sqlite3_column_int64(rows, 0);
    reader->selection = whole;
    int64_t step =
        SQL_INT(sql, 0,
                "SELECT dur FROM (SELECT dur, count(*) OVER () AS count, row_number() OVER"
                " (ORDER BY dur) AS place FROM (SELECT dur FROM main.steps WHERE process_id = ?"
                "  AND ts + dur <= ? AND NOT open ORDER BY ts DESC LIMIT 21))"
                " WHERE count > 1 AND place = (count + 1) / 2",
                process, sql_int(row_int(span, "ts")));
    return (struct history){count, durations[count / 2], durations[MAX(count - 1, 0)], step};
}

/* A name that is new may be a frame around the whole run, unless it is a collective's. */
static bool is_overdue(const struct history *history, int64_t age, bool is_collective)
{
    if (age / TIMES_THE_LONGEST < history->longest || age / TIMES_THE_STEP < history->step)
        return false;
    if (history->count >= LEAST_HISTORY)
        return age / TIMES_THE_MEDIAN >= history->median;
    return is_collective && (history->step > 0 ? age / TIMES_THE_STEP_IF_NEW >= history->step
                                               : age >= LEAST_AGE_IF_ALL_IS_NEW);
}

/* Waiting is a worker's right, but not that of the thread that is in the middle of a step. */
static bool may_be_idle(sqlite3_stmt *span)
{
    bool leads_step = row_int(span, "is_main") && row_int(span, "is_in_step");
    return !row_int(span, "is_collective") && !leads_step &&
           name_is_idle(text_of(row_text(span, "innermost")));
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
                   const struct history *history)
{
    int64_t ts = row_int(span, "ts");
    int64_t age = row_int(span, "open_dur");
    finding->is_fatal = row_int(span, "is_final");
    finding->cost = age;
    finding->window = (struct time_range){ts - MAX(2 * history->step, SECOND), ts + age};
    buffer_printf(&finding->summary, "%s %s in '%s' for %s", row_text(span, "who"),
                  row_int(span, "is_current") ? "has been" : "was", row_text(span, "span"),
                  format_duration(age).text);
    bool has_history = history->count >= LEAST_HISTORY;
    if (has_history)
        buffer_printf(&finding->summary, " against a usual %s",
                      format_duration(history->median).text);
    finding_add_row_from(finding, span, "span");
    finding_add_cell(finding, "usual_dur",
                     has_history ? cell_number(CELL_DURATION, history->median) : (struct cell){0});
    hang_add_ranks(reader, finding, span);
}

/* For each job and name, the oldest span in a process whose steps have stopped. A collective says
 * most, and after that the innermost span. */
static void list_suspects(struct sql *sql, const struct selection *window)
{
    SQL_RUN(
        sql,
        "CREATE TEMP TABLE doctor_suspects AS SELECT " WHO
        " AS who, process_id, job, attempt, own.name,"
        " is_main, is_collective, is_async, group_name, seq, depth, open AND end_ts ISNULL AS "
        "is_current,"
        " open OR coalesce(end_ts - ts - age <= ?2 AND moment < min(last_ts, ?3), 0) AS is_final,"
        " (SELECT name FROM doctor_inside WHERE process_id = own.process_id AND moment = own.moment"
        "  AND thread_id = own.thread_id ORDER BY depth DESC) AS innermost,"
        " EXISTS (SELECT 1 FROM main.steps WHERE process_id = own.process_id AND ts <= own.ts"
        "  AND ts + dur >= own.moment - 1) AS is_in_step,"
        " substr(own.name, 1, 120) AS span, rank, pid, tid, host, ts, max(age) AS open_dur"
        " FROM doctor_inside AS own JOIN main.processes USING (process_id) WHERE age >= ?1"
        " AND NOT EXISTS (SELECT 1 FROM main.steps WHERE process_id = own.process_id"
        "  AND ts > own.ts + age / 2 AND ts < own.moment)"
        " AND NOT EXISTS (SELECT 1 FROM doctor_losses AS lost WHERE process_id = own.process_id"
        "  AND reason IN ('paused', 'stopped') AND lost.end_ts > own.ts AND lost.ts < own.moment)"
        " GROUP BY job, own.name, is_collective, is_main",
        sql_int(LEAST_AGE), sql_int(LONGEST_DYING), sql_int(window->to));
}

static void examine_suspects(struct reader *reader, struct findings *findings)
{
    struct sql *sql = &reader->sql;
    SQL_ROWS spans =
        SQL_QUERY(sql, "SELECT dense_rank() OVER (ORDER BY job) AS job_number, *"
                       " FROM doctor_suspects ORDER BY job, is_collective DESC, is_main DESC,"
                       " depth DESC, open_dur DESC");
    int64_t reported_job = 0;
    for (size_t tried = 0, jobs = 0;
         tried < MOST_TRIED && jobs < MOST_JOBS && sql_next(sql, spans);) {
        if (row_int(spans, "job_number") == reported_job || may_be_idle(spans))
            continue;
        tried++;
        struct history history = history_of(reader, spans);
        if (!is_overdue(&history, row_int(spans, "open_dur"), row_int(spans, "is_collective")) ||
            went_on(sql, spans))
            continue;
        report(reader, findings_add(findings, "hang"), spans, &history);
        reported_job = row_int(spans, "job_number");
        jobs++;
    }
}

void check_hang(struct view *view, struct findings *findings)
{
    struct sql *sql = &view->reader.sql;
    sql_script(
        sql, "CREATE TEMP TABLE doctor_inside (process_id INTEGER, moment, thread_id, tid, is_main,"
             " depth, name, ts, age, open, is_collective, is_async, group_name, seq);"
             "CREATE INDEX temp.doctor_inside_by_process ON doctor_inside (process_id);"
             "CREATE TEMP TABLE doctor_ranks (process_id INTEGER, rank, pid, host, last_ts,"
             " end_reason, span, open_dur, step, last_seq, state);"
             "CREATE TEMP TABLE doctor_entered (process_id INTEGER, group_name, seq, group_size,"
             " ts)");
    look_inside_all(&view->reader);
    list_suspects(sql, &view->reader.selection);
    examine_suspects(&view->reader, findings);
    sql_script(sql, "DROP TABLE doctor_inside; DROP TABLE doctor_ranks; DROP TABLE doctor_entered;"
                    "DROP TABLE doctor_suspects");
}
