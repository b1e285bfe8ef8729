#include "client/analysis/session/select.h"

#include "schema/session/members.h"

enum {
    PROCESSES_TO_LIST = 12
};

void selection_request_free(struct selection_request *request)
{
    process_filter_free(&request->filter);
}

static int report_no_match(struct session *session, struct notices *notices)
{
    struct reader *reader = &session->reader;
    NOTICE(notices,
           reader->members ? "no process in the %s matches; they have:"
                           : "no process in session %s matches; it has:",
           session->summary.name);
    struct sql *sql = &reader->sql;
    SQL_ROWS rows = SQL_QUERY(
        sql,
        "SELECT name || ':' || coalesce(' --pid ' || pid, '') || coalesce(' --job ' || job, '')"
        " || coalesce(' --rank ' || rank, '') || coalesce(' --host ' || host, '')"
        " FROM main.processes WHERE process_id < ?",
        sql_int(FIRST_HOST_ID));
    size_t count = 0;
    while (count++ < PROCESSES_TO_LIST && sql_next(sql, rows))
        NOTICE_MORE(notices, "%s", sql_column_text(rows, 0).data);
    if (count > PROCESSES_TO_LIST || count == 1)
        NOTICE_MORE(notices, "%s",
                    count == 1 ? "no processes" : "and perhaps more: see the `processes` table");
    return -ESRCH;
}

static void check_categories(struct session *session, const struct selection *selection,
                             struct notices *notices)
{
    struct sql *sql = &session->reader.sql;
    for (size_t index = 0; index < selection->category_count; index++) {
        if (starts_with(selection->categories[index], "profd.") ||
            SQL_INT(sql, 0, "SELECT 1 FROM main.names WHERE category = ?",
                    sql_string(selection->categories[index])))
            continue;
        SQL_ROWS row =
            SQL_QUERY(sql, "SELECT group_concat(category, ', ') FROM"
                           " (SELECT DISTINCT category FROM main.names ORDER BY 1 LIMIT 30)");
        if (sql_next(sql, row))
            NOTICE(notices, "no event has the category '%s'; there are: %s",
                   selection->categories[index], sql_column_text(row, 0).data);
    }
}

int session_select(struct session *session, const struct selection_request *request,
                   struct selection *selection, struct hash_map *processes, struct notices *notices)
{
    *selection = SELECT_ALL;
    selection->categories = request->categories;
    selection->category_count = request->category_count;
    selection->least_dur = request->least_dur;
    selection->is_narrowed = request->window.is_given ||
                             process_filter_is_given(&request->filter) || request->least_dur > 0 ||
                             request->category_count > 0;
    if (process_filter_is_given(&request->filter)) {
        selection->processes = processes;
        process_filter_select(&request->filter, &session->reader, processes);
        if (processes->count == 0 && !session->reader.sql.error)
            return report_no_match(session, notices);
    }
    int result = selection->is_narrowed ? session_refuse_plain_export(session, notices) : 0;
    if (result == 0)
        result = window_resolve(&request->window, session, selection, notices);
    if (result == 0)
        check_categories(session, selection, notices);
    return result < 0 ? result : session_check(session, notices);
}
