/* How long each rank waits for the others in collectives. Finding those means reading the spans
 * again, so of a long run only a period in the middle is read. */
#include "client/web/report/steps.h"

enum {
    AFFORDABLE_STEPS = 5000,
};

/* Whole columns after warm-up. */
static struct time_range choose_period(const struct steps *steps, int64_t span_count)
{
    size_t first = 0;
    while (first + 1 < steps->column_count && steps->columns[first].warmup_count > 0)
        first++;
    double excess = MAX((double)span_count / AFFORDABLE_SPANS,
                        (double)steps->all.sums.count / AFFORDABLE_STEPS);
    size_t steady = steps->column_count - first;
    size_t count = CLAMP((size_t)((double)steady / MAX(excess, 1)), 1, steady);
    first += (steady - count) / 2;
    return (struct time_range){steps->columns[first].ts, steps->columns[first + count - 1].end};
}

/* For each process: its collectives, its wait in them, and how often it came last. */
static void write_rows(struct report *report)
{
    struct sql *sql = &report->reader->sql;
    SQL_ROWS rows = SQL_QUERY(sql,
                              "SELECT process_id, count(*), total(wait), sum(is_last)"
                              " FROM collective_waits GROUP BY 1 LIMIT ?",
                              sql_int(MOST_RANKS));
    data_open(&report->data, "rows", '[');
    while (sql_next(sql, rows)) {
        int64_t values[4];
        for (int column = 0; column < (int)COUNT_OF(values); column++)
            values[column] = sqlite3_column_int64(rows, column);
        data_integers(&report->data, values, COUNT_OF(values));
    }
    data_close(&report->data, ']');
}

void steps_write_waits(const struct steps *steps, int64_t span_count)
{
    struct report *report = steps->report;
    if (steps->rank_count < 2)
        return;
    struct time_range period = choose_period(steps, span_count);
    struct selection during = selection_at(&steps->selection, period.from, period.to);
    during.is_narrowed = true;
    session_enable_sql(report->session, &during);
    data_open(&report->data, "waits", '{');
    data_integer(&report->data, "from", period.from - report->from);
    data_integer(&report->data, "to", period.to - report->from);
    write_rows(report);
    data_close(&report->data, '}');
    session_enable_sql(report->session, report->selection);
}
