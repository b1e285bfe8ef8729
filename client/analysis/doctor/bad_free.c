/* Double and unknown frees. Those between the same spans have one cause. */
#include "client/analysis/doctor/process_checks.h"

/* Each takes three looks for a span. */
#define MOST_EXAMINED 20000

#define ADVICE_FOR_DOUBLE                                                                          \
    "find which of the two frees does not own the block; a build with -fsanitize=address gives "   \
    "both stacks"
#define ADVICE_FOR_UNKNOWN                                                                         \
    "check that the block came from this pool, that the address is its start, and that its "       \
    "allocation is reported too"

enum {
    PROCESS_ID,
    PROCESSES,
    KIND,
    COUNT,
    POOL,
    ADDRESS,
    FIRST_TS,
    ALLOCATED_IN,
    FIRST_FREED_IN,
    FREED_IN,
};

static struct finding *begin_finding(struct view *view, struct findings *findings,
                                     sqlite3_stmt *row, bool is_partial)
{
    struct finding *finding = findings_add(findings, "bad_free");
    bool is_double = strcmp(string_at(row, KIND), "double_free") == 0;
    int64_t count = integer_at(row, COUNT);
    finding->window = window_leading_to(integer_at(row, FIRST_TS));
    finding_name_process(finding, view, integer_at(row, PROCESS_ID), integer_at(row, PROCESSES));
    buffer_printf(&finding->summary, " made %s%s %s free%s", is_partial ? "at least " : "",
                  format_count(count).text, is_double ? "double" : "unknown", count > 1 ? "s" : "");
    buffer_append_string(&finding->advice, is_double ? ADVICE_FOR_DOUBLE : ADVICE_FOR_UNKNOWN);
    finding_add_columns(finding, row, KIND);
    return finding;
}

static size_t add_causes(struct view *view, struct findings *findings, bool is_partial)
{
    struct sql *sql = &view->session.reader.sql;
    LOOK_AT(view, ALL_TIME);
    SQL_ROWS rows = SQL_QUERY(
        sql,
        "SELECT process_id, count(DISTINCT process_id), kind, count(*) AS count, pool,"
        " printf('0x%x', address) AS address, min(ts) AS first_ts, allocated_in, first_freed_in,"
        " freed_in, size AS block_bytes, step FROM (SELECT * FROM bad_frees LIMIT ?) GROUP BY kind,"
        " pool, allocated_in, first_freed_in, freed_in ORDER BY first_ts LIMIT " MOST_FINDINGS,
        sql_int(MOST_EXAMINED));
    size_t count = 0;
    for (; sql_next(sql, rows); count++) {
        struct buffer *summary = &begin_finding(view, findings, rows, is_partial)->summary;
        append_quoted(summary, " in the pool ", string_at(rows, POOL));
        buffer_printf(summary, ", %s %s",
                      integer_at(rows, COUNT) > 1 ? "first the block" : "the block",
                      string_at(rows, ADDRESS));
        append_quoted(summary, ", allocated in ", string_at(rows, ALLOCATED_IN));
        append_quoted(summary, ", freed in ", string_at(rows, FIRST_FREED_IN));
        append_quoted(summary, ", wrongly freed in ", string_at(rows, FREED_IN));
    }
    return count;
}

/* An outline, or an imported trace, has the errors without the allocations. */
static void add_from_errors(struct view *view, struct findings *findings)
{
    struct sql *sql = &view->session.reader.sql;
    SQL_ROWS rows = SQL_QUERY(
        sql, "SELECT process_id, count(DISTINCT process_id), kind, count(*) AS count, message,"
             " (SELECT name FROM spans WHERE id = span_id) AS freed_in, min(ts) AS first_ts"
             " FROM errors WHERE kind IN ('double_free', 'unknown_free') GROUP BY kind");
    while (sql_next(sql, rows))
        append_quoted(&begin_finding(view, findings, rows, false)->summary, ", first a ",
                      string_at(rows, POOL));
}

void check_bad_free(struct view *view, struct findings *findings)
{
    int64_t count = SQL_INT(&view->session.reader.sql, 0,
                            "SELECT count(*) FROM errors"
                            " WHERE kind IN ('double_free', 'unknown_free')");
    if (count > 0 && add_causes(view, findings, count > MOST_EXAMINED) == 0)
        add_from_errors(view, findings);
}
