/* Puts into words what the survey of the libraries has found. */
#include "client/analysis/doctor/library_survey.h"

enum {
    PROCESS_ID,
    PROCESSES,
    OTHER_PROCESS,
    CAUSE,
    TS,
    PROBLEM,
    PATH,
    BUILD_ID,
    OTHER_PATH,
    OTHER_BUILD_ID,
    NEEDED_BY,
    LIBRARIES,
};

/* Each goes on from the process's name, and returns the advice. */
typedef const char *wording(struct buffer *summary, sqlite3_stmt *row);

static const char *say_two_versions(struct buffer *summary, sqlite3_stmt *row)
{
    buffer_printf(summary, " loaded two versions of %s: %s and %s", string_at(row, CAUSE),
                  string_at(row, OTHER_PATH), string_at(row, PATH));
    return "calls may reach either, so rebuild their users against one; LD_DEBUG=files says who "
           "asks for each";
}

static const char *say_two_runtimes(struct buffer *summary, sqlite3_stmt *row)
{
    buffer_printf(summary, " loaded two OpenMP runtimes: %s and %s", string_at(row, OTHER_PATH),
                  string_at(row, PATH));
    return "each keeps its own team of threads, so install builds that share one runtime; "
           "LD_DEBUG=files says who asks for each";
}

static const char *say_shadowed(struct buffer *summary, sqlite3_stmt *row)
{
    buffer_printf(summary, " loaded %s, which shadows the different %s that comes with %s",
                  string_at(row, PATH), string_at(row, OTHER_PATH),
                  file_name_of(string_at(row, NEEDED_BY)));
    return "take the first one's folder out of LD_LIBRARY_PATH and LD_PRELOAD, or remove the stale "
           "file; if another package loads it, import that one later";
}

static const char *say_replaced(struct buffer *summary, sqlite3_stmt *row)
{
    buffer_printf(summary, " loaded %s, which was replaced on disk while in use",
                  string_at(row, PATH));
    return "restart the job, as it runs the old build and its new workers get the new one; install "
           "upgrades into a new folder";
}

static const char *say_replaced_afterwards(struct buffer *summary, sqlite3_stmt *row)
{
    buffer_printf(summary, " loaded %s, which was replaced on disk after the process ended",
                  string_at(row, PATH));
    return "record again if the new build is the one that matters, as this session shows the old "
           "one";
}

static const char *say_ranks_differ(struct buffer *summary, sqlite3_stmt *row)
{
    buffer_printf(summary, " loaded another build of %s (%.12s) than %s, which has %s (%.12s)",
                  string_at(row, PATH), string_at(row, BUILD_ID), string_at(row, OTHER_PROCESS),
                  string_at(row, OTHER_PATH), string_at(row, OTHER_BUILD_ID));
    return "give all ranks the same image or environment, and the same LD_LIBRARY_PATH";
}

static wording *wording_of(const char *problem)
{
    static const struct {
        const char *problem;
        wording *say;
    } wordings[] = {
        {"two_versions", say_two_versions},
        {"two_openmp_runtimes", say_two_runtimes},
        {"shadowed", say_shadowed},
        {"replaced", say_replaced},
        {"replaced_afterwards", say_replaced_afterwards},
        {"ranks_differ", say_ranks_differ},
    };
    size_t index = 0;
    while (index < COUNT_OF(wordings) - 1 && strcmp(wordings[index].problem, problem) != 0)
        index++;
    return wordings[index].say;
}

static void add_finding(struct view *view, struct findings *findings, sqlite3_stmt *row)
{
    struct sql *sql = &view->session.reader.sql;
    struct finding *finding = findings_add(findings, "library_conflict");
    int64_t ts = MAX(integer_at(row, TS), view->session.reader.selection.from);
    finding->window = (struct time_range){ts - SECOND, ts + 5 * SECOND};
    finding_name_process(finding, view, integer_at(row, PROCESS_ID), integer_at(row, PROCESSES));
    buffer_append_string(&finding->advice,
                         wording_of(string_at(row, PROBLEM))(&finding->summary, row));
    finding_add_columns(finding, row, PROBLEM);
    if (integer_at(row, LIBRARIES) == 1)
        return;
    buffer_printf(&finding->summary, "; there are %s such libraries", string_at(row, LIBRARIES));
    SQL_ROWS all =
        SQL_QUERY(sql,
                  "SELECT path, build_id, other_path, other_build_id, processes FROM"
                  " temp.library_problems WHERE problem = ? AND cause = ?"
                  " ORDER BY processes DESC, path LIMIT 10",
                  sql_string(string_at(row, PROBLEM)), sql_string(string_at(row, CAUSE)));
    finding_add_rows(finding, "all", sql, all);
}

void check_library_conflict(struct view *view, struct findings *findings)
{
    struct sql *sql = &view->session.reader.sql;
    library_survey_run(view);
    SQL_ROWS rows = SQL_QUERY(
        sql, "SELECT process_id, max(processes), (SELECT 'rank ' || rank FROM main.processes WHERE"
             " process_id = other_process_id), cause, ts, problem, path, build_id, other_path,"
             " other_build_id, needed_by, count(*) AS libraries, (SELECT json_extract(environment,"
             " '$.LD_LIBRARY_PATH') FROM main.processes WHERE process_id = own.process_id AND"
             " json_valid(environment)) AS LD_LIBRARY_PATH FROM temp.library_problems AS own"
             " GROUP BY problem, cause ORDER BY problem = 'replaced_afterwards', 2 DESC, ts"
             " LIMIT " MOST_FINDINGS);
    while (sql_next(sql, rows))
        add_finding(view, findings, rows);
}
