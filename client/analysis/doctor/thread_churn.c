/* Threads that are made and ended again and again. The rule is the view `thread_churn`. */
#include "client/analysis/doctor/process_checks.h"

/* About what it takes to make a thread, wake it and join it. */
#define COST_OF_A_THREAD (25 * MICROSECOND)

enum {
    PROCESS_ID,
    PROCESSES,
    FUNCTION,
    MODULE,
    LOCATION,
    BIRTHS,
    PER_SECOND,
    LIFE_DUR,
    FIRST_TS,
    LAST_TS,
};

/* The first births tell as well as all would. */
static void add_creating_span(struct finding *finding, struct sql *sql, sqlite3_stmt *churn)
{
    SQL_ROWS row = SQL_QUERY(
        sql,
        "SELECT (SELECT name FROM spans WHERE id = birth.span_id) AS span, min(stack) AS stack FROM"
        " (SELECT span_id, stack FROM thread_births WHERE process_id = ? AND"
        " ifnull(function, '') = ? AND ifnull(module, '') = ? LIMIT 1000) AS birth"
        " GROUP BY 1 ORDER BY count(*) DESC",
        sql_int(integer_at(churn, PROCESS_ID)), sql_string(string_at(churn, FUNCTION)),
        sql_string(string_at(churn, MODULE)));
    if (!sql_next(sql, row))
        return;
    append_quoted(&finding->summary, " in the span ", string_at(row, 0));
    finding_add_cell(finding, "span", cell_string(string_at(row, 0)));
    SQL_ROWS frames =
        SQL_QUERY(sql,
                  "SELECT value AS frame FROM json_each('[' ||"
                  " replace(json_quote(replace(?, '\\', '/')), '\\n', '\",\"') || ']')"
                  " WHERE value <> '' LIMIT 8",
                  sql_string(string_at(row, 1)));
    finding_add_rows(finding, "stack", sql, frames);
    buffer_append_string(
        &finding->advice,
        strstr(string_at(row, 1), "GOMP_") || strstr(string_at(row, 1), "libgomp")
            ? "give all OpenMP regions teams of one size, and start them from threads that last: "
              "GCC's runtime ends the threads that a smaller team does not need"
            : "keep the threads in a pool and hand them work, or make their owner once and reuse "
              "it");
}

static void add_finding(struct view *view, struct findings *findings, sqlite3_stmt *row)
{
    struct finding *finding = findings_add(findings, "thread_churn");
    int64_t first_ts = integer_at(row, FIRST_TS);
    int64_t dur = integer_at(row, LAST_TS) - first_ts;
    finding->cost = MIN(integer_at(row, BIRTHS) * COST_OF_A_THREAD, dur);
    finding->window = (struct time_range){first_ts, first_ts + MIN(dur, 10 * SECOND) + 1};
    finding_name_process(finding, view, integer_at(row, PROCESS_ID), integer_at(row, PROCESSES));
    buffer_printf(&finding->summary, " made %s%s threads, %.0f a second,",
                  integer_at(row, PROCESSES) > 1 ? "up to " : "",
                  format_count(integer_at(row, BIRTHS)).text,
                  sqlite3_column_double(row, PER_SECOND));
    append_quoted(&finding->summary, " from ", string_at(row, FUNCTION));
    if (string_at(row, MODULE)[0])
        buffer_printf(&finding->summary, " of %s", file_name_of(string_at(row, MODULE)));
    finding_add_columns(finding, row, FUNCTION);
    add_creating_span(finding, &view->session.reader.sql, row);
    buffer_printf(&finding->summary, ", and they lived for %s on average",
                  format_duration(integer_at(row, LIFE_DUR)).text);
}

void check_thread_churn(struct view *view, struct findings *findings)
{
    struct sql *sql = &view->session.reader.sql;
    SQL_ROWS rows = SQL_QUERY(sql, "SELECT process_id, count(*), function, module, location,"
                                   " max(births) AS births, per_second, life_dur, first_ts, last_ts"
                                   " FROM thread_churn GROUP BY function, module"
                                   " ORDER BY 6 DESC LIMIT " MOST_FINDINGS);
    while (sql_next(sql, rows))
        add_finding(view, findings, rows);
}
