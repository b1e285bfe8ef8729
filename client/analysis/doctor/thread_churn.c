/* Threads that are made and ended again and again. The rule is the view `thread_churn`. */
#include "client/analysis/doctor/rule.h"

/* About what it takes to make a thread, wake it and join it. */
#define COST_OF_A_THREAD (25 * MICROSECOND)

/* The first births tell as well as all would. */
static void add_creating_span(struct finding *finding, struct sql *sql, struct rows *churn)
{
    ROWS(
        row, sql,
        "SELECT (SELECT name FROM spans WHERE id = birth.span_id) AS span, min(stack) AS stack FROM"
        " (SELECT span_id, stack FROM thread_births WHERE process_id = ? AND"
        " ifnull(function, '') = ? AND ifnull(module, '') = ? LIMIT 1000) AS birth"
        " GROUP BY 1 ORDER BY count(*) DESC",
        sql_int(row_int(churn, "process_id")), sql_string(row_text(churn, "function")),
        sql_string(row_text(churn, "module")));
    if (!rows_next(row))
        return;
    append_quoted(&finding->summary, " in the span ", row_text(row, "span"));
    finding_add_text(finding, "span", row_text(row, "span"));
    ROWS(frames, sql,
         "SELECT value AS frame FROM json_each('[' ||"
         " replace(json_quote(replace(?, '\\', '/')), '\\n', '\",\"') || ']')"
         " WHERE value <> '' LIMIT 8",
         sql_string(row_text(row, "stack")));
    finding_add_list(finding, "stack", frames);
    buffer_append_string(
        &finding->advice,
        strstr(row_text(row, "stack"), "GOMP_") || strstr(row_text(row, "stack"), "libgomp")
            ? "give all OpenMP regions teams of one size, and start them from threads that last: "
              "GCC's runtime ends the threads that a smaller team does not need"
            : "keep the threads in a pool and hand them work, or make their owner once and reuse "
              "it");
}

static void add_finding(struct doctor *doctor, struct rows *row)
{
    struct finding *finding = findings_add(doctor->findings, "thread_churn");
    int64_t first_ts = row_int(row, "first_ts");
    int64_t dur = row_int(row, "last_ts") - first_ts;
    finding->cost = MIN(row_int(row, "births") * COST_OF_A_THREAD, dur);
    finding->window = (struct time_range){first_ts, first_ts + MIN(dur, 10 * SECOND) + 1};
    finding_name_process(finding, doctor, row_int(row, "process_id"), row_int(row, "processes"));
    buffer_printf(&finding->summary, " made %s%s threads, %.0f a second,",
                  row_int(row, "processes") > 1 ? "up to " : "",
                  format_count(row_int(row, "births")).text,
                  row_value_at(row, row_column(row, "per_second")).real);
    append_quoted(&finding->summary, " from ", row_text(row, "function"));
    if (row_has(row, "module"))
        buffer_printf(&finding->summary, " of %s", file_name_of(row_text(row, "module")));
    finding_add_columns(finding, row, "function");
    add_creating_span(finding, doctor->sql, row);
    buffer_printf(&finding->summary, ", and they lived for %s on average",
                  format_duration(row_int(row, "life_dur")).text);
}

/* A data loader starts a few threads with each new worker, and they are the workers' cost. */
#define THREADS_OF_WORKER "3"

void check_thread_churn(struct doctor *doctor)
{
    struct sql *sql = doctor->sql;
    ROWS(rows, sql,
         "SELECT process_id, count(*) AS processes, function, module, location,"
         " max(births) AS births, per_second, life_dur, first_ts, last_ts"
         " FROM thread_churn AS own WHERE births > " THREADS_OF_WORKER
         " * (SELECT count(*) FROM process_parents WHERE parent_id = own.process_id) GROUP BY "
         "function, module"
         " ORDER BY 6 DESC LIMIT " MOST_FINDINGS);
    while (rows_next(rows))
        add_finding(doctor, rows);
}
