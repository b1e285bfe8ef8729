#include "client/analysis/doctor/process_checks.h"

#include "client/analysis/doctor/failures.h"
#include "client/analysis/doctor/jobs.h"
#include "client/profctl/cli/messages.h"
#include "common/redact.h"
#include "common/utf8.h"

#include <inttypes.h>

enum {
    MOST_QUOTED_BYTES = 200
};

doctor_check *const process_checks[] = {jobs_prepare,
                                        failures_prepare,
                                        check_error,
                                        check_bad_free,
                                        check_library_conflict,
                                        check_memory_growth,
                                        check_thread_churn,
                                        check_oversubscription,
                                        check_loss,
                                        NULL};

void finding_name_process(struct finding *finding, struct view *view, int64_t process_id,
                          int64_t process_count)
{
    struct sql *sql = &view->session.reader.sql;
    SQL_ROWS row =
        SQL_QUERY(sql,
                  "SELECT profd_redact(name, ?3) AS process, pid, rank, host, ?2 AS processes"
                  " FROM main.processes WHERE process_id = ?1",
                  sql_int(process_id), sql_int(process_count), sql_int(FORM_TEXT));
    if (!sql_next(sql, row))
        return;
    struct buffer *text = &finding->summary;
    if (string_at(row, 2)[0])
        buffer_printf(text, "rank %s", string_at(row, 2));
    else
        buffer_append_string(text, string_at(row, 0));
    if (string_at(row, 1)[0])
        buffer_printf(text, " (pid %s)", string_at(row, 1));
    if (view->session.reader.members && string_at(row, 3)[0])
        buffer_printf(text, " on %s", string_at(row, 3));
    if (process_count > 1)
        buffer_printf(text, " and %" PRId64 " other %s", process_count - 1,
                      plural(process_count - 1, "process", "processes"));
    finding_add_row(finding, row);
}

void append_quoted(struct buffer *text, const char *before, const char *name)
{
    if (!name[0])
        return;
    struct text kept = utf8_cut_string(name, MOST_QUOTED_BYTES).kept;
    size_t size = MIN(kept.size, strcspn(name, "\n"));
    buffer_printf(text, "%s'%.*s%s'", before, (int)size, name, name[size] ? "…" : "");
}

struct time_range window_leading_to(int64_t ts)
{
    return (struct time_range){saturating_add(ts, -5 * SECOND), saturating_add(ts, SECOND)};
}

struct other_window look_at(struct view *view, struct time_range range)
{
    struct selection *selection = &view->session.reader.selection;
    struct other_window other = {selection, {selection->from, selection->to}};
    selection->from = range.from;
    selection->to = range.to;
    return other;
}

void look_back(struct other_window *other)
{
    other->selection->from = other->before.from;
    other->selection->to = other->before.to;
}
