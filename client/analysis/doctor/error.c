/* Errors, and the deaths that no error explains, each with where the process was. */
#include "client/analysis/doctor/awaited_work.h"

#include <inttypes.h>
#include <signal.h>

/* Messages that differ only in their numbers have one cause. */
#define WITHOUT_DIGITS(text)                                                                       \
    "replace(replace(replace(replace(replace(replace(replace(replace(replace(replace(" text        \
    ", 0, ''), 1, ''), 2, ''), 3, ''), 4, ''), 5, ''), 6, ''), 7, ''), 8, ''), 9, '')"

#define ADVICE_FOR_WAIT                                                                            \
    "look at the work that it waited for, not at the wait; CUDA_LAUNCH_BLOCKING=1 or "             \
    "MXNET_ENGINE_TYPE=NaiveEngine makes work fail where it is started"

#define FAILED_JOBS "SELECT job_key, max(ts) AS job_ts FROM doctor_failures GROUP BY 1"

/* Both queries begin with these. */
enum {
    PROCESS_ID,
    PROCESSES,
    EXIT_SIGNAL,
    EXIT_STATUS,
    IS_CAUSE,
    SHARED_COLUMNS,
};

struct moment {
    int64_t process_id;
    int64_t thread_id;
    int64_t span_id;
    int64_t ts;
};

/* ---- Where it was ---- */

/* An exception has left its spans by the time that it is an error, and has marked the first. */
static void move_to_raising_span(struct view *view, struct moment *moment, const char *exception)
{
    struct sql *sql = &view->session.reader.sql;
    LOOK_AT(view, ((struct time_range){moment->ts - 5 * SECOND, moment->ts}));
    SQL_ROWS row =
        SQL_QUERY(sql,
                  "SELECT id, max(ts, ts + dur - 1) FROM spans WHERE thread_id = ?1 AND"
                  " ts + dur <= ?2 AND json_extract(args, '$.exception') = ?3"
                  " ORDER BY 2 DESC LIMIT 1",
                  sql_int(moment->thread_id), sql_int(moment->ts), sql_string(exception));
    if (!sql_next(sql, row))
        return;
    moment->span_id = integer_at(row, 0);
    moment->ts = integer_at(row, 1);
}

static void move_to_last_span(struct view *view, struct moment *moment, const char *name)
{
    struct sql *sql = &view->session.reader.sql;
    LOOK_AT(view, last_moments(moment->ts));
    SQL_ROWS row = SQL_QUERY(sql,
                             "SELECT id, thread_id FROM spans WHERE process_id = ? AND name = ? AND"
                             " open ORDER BY ts DESC, depth DESC",
                             sql_int(moment->process_id), sql_string(name));
    if (!sql_next(sql, row))
        return;
    moment->span_id = integer_at(row, 0);
    moment->thread_id = integer_at(row, 1);
}

static void add_open_spans(struct finding *finding, struct view *view, const struct moment *moment)
{
    struct sql *sql = &view->session.reader.sql;
    LOOK_AT(view, ((struct time_range){moment->ts - 1, moment->ts + 1}));
    SQL_ROWS own =
        SQL_QUERY(sql, "SELECT name AS span FROM spans WHERE id = ?", sql_int(moment->span_id));
    bool has_span = sql_next(sql, own);
    append_quoted(&finding->summary, " in the span ", has_span ? string_at(own, 0) : "");
    finding_add_cell(finding, "span", cell_string(has_span ? string_at(own, 0) : NULL));
    SQL_ROWS rows =
        SQL_QUERY(sql,
                  "SELECT name, tid, depth, ?2 - ts AS open_dur FROM spans WHERE"
                  " process_id = ?1 ORDER BY thread_id <> ?3, thread_id, depth DESC"
                  " LIMIT 24",
                  sql_int(moment->process_id), sql_int(moment->ts), sql_int(moment->thread_id));
    finding_add_rows(finding, "open_spans", sql, rows);
}

/* An inferred step begins as the update before it ends, so the loop may still be in that one. */
static void add_step(struct finding *finding, struct view *view, const struct moment *moment)
{
    struct sql *sql = &view->session.reader.sql;
    SQL_ROWS row = SQL_QUERY(sql,
                             "SELECT step, open OR ts + dur >= ?2, args GLOB '*\"inferred\"*'"
                             " FROM main.steps WHERE process_id = ?1 AND ts <= ?2 ORDER BY ts DESC",
                             sql_int(moment->process_id), sql_int(moment->ts));
    if (!sql_next(sql, row)) {
        finding_add_cell(finding, "step", (struct cell){0});
        return;
    }
    int64_t step = integer_at(row, 0);
    finding_add_cell(finding, "step", cell_number(CELL_INTEGER, step));
    buffer_printf(&finding->summary, " %s step %" PRId64, integer_at(row, 1) ? "in" : "after",
                  step);
    if (integer_at(row, 1) && integer_at(row, 2) && step > 0 && moment->span_id == 0)
        buffer_printf(&finding->summary, ", after step %" PRId64 " had ended", step - 1);
}

static void add_place(struct finding *finding, struct view *view, const struct moment *moment,
                      const char *advice)
{
    finding->fatal.process_id = moment->process_id;
    finding->fatal.ts = moment->ts;
    finding->window = window_leading_to(moment->ts);
    add_open_spans(finding, view, moment);
    add_step(finding, view, moment);
    bool is_wait = finding_add_awaited_work(finding, view, moment->span_id, moment->ts);
    buffer_append_string(&finding->advice, is_wait ? ADVICE_FOR_WAIT : advice);
}

static void append_end(struct view *view, struct finding *finding, sqlite3_stmt *row)
{
    int number = sqlite3_column_int(row, EXIT_SIGNAL);
    if (number != 0)
        buffer_printf(&finding->summary, " %s killed by signal %d (%s)",
                      integer_at(row, PROCESSES) > 1 ? "were" : "was", number, strsignal(number));
    else if (integer_at(row, EXIT_STATUS) != 0)
        buffer_printf(&finding->summary, " exited with status %s", string_at(row, EXIT_STATUS));
    else if (SQL_INT(&view->session.reader.sql, 0,
                     "SELECT end_reason = 'unknown' FROM main.processes WHERE process_id = ?",
                     sql_int(integer_at(row, PROCESS_ID))))
        buffer_append_string(&finding->summary, " ended while no daemon ran, and was last seen");
    else
        buffer_append_string(&finding->summary, " ended abruptly");
}

/* ---- Errors ---- */

enum {
    THREAD_ID = SHARED_COLUMNS,
    SPAN_ID,
    HAS_DIED,
    IS_FATAL,
    CAUSES,
    MESSAGE,
    COUNT,
    FIRST_TS,
    EXCEPTION,
};

static void add_error(struct view *view, struct findings *findings, sqlite3_stmt *row)
{
    struct finding *finding = findings_add(findings, "error");
    struct moment moment = {integer_at(row, PROCESS_ID), integer_at(row, THREAD_ID),
                            integer_at(row, SPAN_ID), integer_at(row, FIRST_TS)};
    if (string_at(row, EXCEPTION)[0])
        move_to_raising_span(view, &moment, string_at(row, EXCEPTION));
    finding->is_fatal = integer_at(row, IS_FATAL);
    finding->fatal.is_effect = !integer_at(row, IS_CAUSE);
    finding_name_process(finding, view, moment.process_id, integer_at(row, PROCESSES));
    if (integer_at(row, HAS_DIED)) {
        append_end(view, finding, row);
        buffer_append_string(&finding->summary, " after");
    } else {
        buffer_append_string(&finding->summary, finding->is_fatal ? " ended with" : " had");
    }
    if (integer_at(row, COUNT) > 1)
        buffer_printf(&finding->summary, " %s errors", format_count(integer_at(row, COUNT)).text);
    else
        buffer_append_string(&finding->summary, " the error");
    append_quoted(&finding->summary, integer_at(row, COUNT) > 1 ? " such as " : " ",
                  string_at(row, MESSAGE));
    finding_add_columns(finding, row, MESSAGE);
    finding_add_cell(finding, "distinct_errors", cell_number(CELL_COUNT, integer_at(row, CAUSES)));
    add_place(finding, view, &moment,
              "start from the earliest error, as later ones often follow from it; if it comes and "
              "goes, compare the libraries with those of a good run with `profctl diff`");
}

/* A group is shown by its earliest fatal error, or else by its earliest. Fatal ones of different
 * jobs are kept apart, and of too many the latest job's stay. */
static void add_errors(struct view *view, struct findings *findings)
{
    struct sql *sql = &view->session.reader.sql;
    /* clang-format off */
    SQL_ROWS rows = SQL_QUERY(sql,
        "SELECT process_id, processes, exit_signal, exit_status, is_cause, thread_id, span_id,"
        " is_fatal AND died_ts NOTNULL, is_fatal, count(*) OVER (),"
        " substr(message, 1, 2000) AS message, count, ts,"
        " json_extract(args, '$.exception') AS exception,"
        " substr(json_extract(args, '$.traceback'), -2000) AS traceback,"
        " iif(is_fatal, exit_signal, NULL) AS exit_signal,"
        " iif(is_fatal, exit_status, NULL) AS exit_status FROM"
        " (SELECT *, count(*) AS count, count(DISTINCT process_id) AS processes,"
        " min(ts - is_fatal * 4000000000000000000) FROM"
        " (SELECT error.process_id, thread_id, span_id, message, error.ts, args, exit_signal,"
        " exit_status, is_cause, died_ts, ifnull(error.ts >= error_ts, 0) AS is_fatal, failed.*"
        " FROM errors AS error LEFT JOIN doctor_failures USING (process_id)"
        " LEFT JOIN doctor_jobs AS job USING (process_id)"
        " LEFT JOIN (" FAILED_JOBS ") AS failed ON failed.job_key = job.job_key"
        " WHERE kind = 'error')"
        " GROUP BY job_key, " WITHOUT_DIGITS("substr(message, 1, 120)") ")"
        " ORDER BY is_fatal DESC, job_ts DESC, is_cause DESC, ts LIMIT " MOST_FINDINGS);
    /* clang-format on */
    while (sql_next(sql, rows))
        add_error(view, findings, rows);
}

/* ---- Deaths ---- */

enum {
    LAST_SPAN = SHARED_COLUMNS,
    DEATH_TS,
};

static const char *advice_for_death(int number)
{
    if (number == SIGTERM || number == SIGHUP)
        return "something ended it on purpose: look in the launcher's and the scheduler's logs for "
               "a time limit, a preemption, a cancellation or another rank's failure";
    if (number == SIGKILL)
        return "look for the out-of-memory killer in `dmesg` and at the counter `memory bytes`, "
               "and "
               "for a time limit in the scheduler's log";
    if (number == SIGBUS)
        return "check the room in /dev/shm, and that no mapped file or library was rewritten";
    if (number != 0)
        return "read the job's last output, or get a stack with `ulimit -c unlimited` or "
               "PYTHONFAULTHANDLER=1; `profctl diff` with a good run shows a changed library";
    return "read the job's last output, and the logs of its launcher and the kernel";
}

static void add_death(struct view *view, struct findings *findings, sqlite3_stmt *row)
{
    struct finding *finding = findings_add(findings, "error");
    struct moment moment = {integer_at(row, PROCESS_ID), .ts = integer_at(row, DEATH_TS)};
    move_to_last_span(view, &moment, string_at(row, LAST_SPAN));
    finding->is_fatal = true;
    finding->fatal.is_effect = !integer_at(row, IS_CAUSE);
    finding_name_process(finding, view, moment.process_id, integer_at(row, PROCESSES));
    append_end(view, finding, row);
    finding_add_columns(finding, row, DEATH_TS);
    add_place(finding, view, &moment, advice_for_death(sqlite3_column_int(row, EXIT_SIGNAL)));
}

/* Those of a job that ended alike are shown by the one that took the others with it. */
static void add_deaths(struct view *view, struct findings *findings)
{
    struct sql *sql = &view->session.reader.sql;
    /* clang-format off */
    SQL_ROWS rows = SQL_QUERY(sql,
        "SELECT process_id, count, exit_signal, exit_status, is_cause, span, ts, exit_signal,"
        " exit_status, count(*) OVER () AS distinct_deaths FROM"
        " (SELECT *, count(*) AS count, min(ts - is_cause * 4000000000000000000)"
        " FROM doctor_failures WHERE error_ts ISNULL GROUP BY job_key, exit_signal, exit_status)"
        " JOIN (" FAILED_JOBS ") USING (job_key)"
        " ORDER BY job_ts DESC, is_cause DESC, ts LIMIT " MOST_FINDINGS);
    /* clang-format on */
    while (sql_next(sql, rows))
        add_death(view, findings, rows);
}

void check_error(struct view *view, struct findings *findings)
{
    add_errors(view, findings);
    add_deaths(view, findings);
}
