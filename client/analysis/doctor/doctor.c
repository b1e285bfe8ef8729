#include "client/analysis/doctor/examination.h"

#include "client/analysis/doctor/process_checks.h"
#include "client/profctl/cli/messages.h"

#include "client/analysis/doctor/failures.h"
#include "client/analysis/doctor/hang_rule.h"
#include "client/analysis/doctor/stall_rule.h"
#include <signal.h>

static void list_fatal(struct sql *sql, const struct findings *findings)
{
    sql_script(sql, "CREATE TEMP TABLE doctor_fatal (number, process_id, ts, is_cause, is_stop)");
    for (size_t index = 0; index < findings->count; index++) {
        const struct finding *finding = findings->items[index];
        if (!finding->is_fatal)
            continue;
        SQL_RUN(sql,
                "INSERT INTO doctor_fatal SELECT ?1, ?2, ?3, ?4, ?5 = 'error' AND EXISTS (SELECT 1"
                " FROM doctor_failures WHERE process_id = ?2 AND exit_signal IN (?6, ?7))",
                sql_int((int64_t)index), sql_int(finding->fatal.process_id),
                sql_int(finding->fatal.ts), sql_int(!finding->fatal.is_effect),
                sql_string(finding->kind), sql_int(SIGTERM), sql_int(SIGKILL));
    }
}

/* Jobs are kept apart, and the latest to fail is what the user most likely asks about. Within a
 * minute the larger goes first. A program without steps that was merely stopped goes last. */
static void place_fatal(struct sql *sql, struct findings *findings)
{
    list_fatal(sql, findings);
    sqlite3_stmt *rows = SQL_QUERY(
        sql,
        "WITH fatal AS (SELECT * FROM doctor_fatal JOIN doctor_jobs USING (process_id)),"
        " sizes AS (SELECT job_key, count(DISTINCT rank) AS ranks, max(has_steps) AS has_steps"
        "  FROM doctor_jobs JOIN main.processes USING (process_id)"
        "  WHERE job_key IN (SELECT job_key FROM fatal) GROUP BY 1),"
        " jobs AS (SELECT job_key, ranks, sizes.has_steps, max(ts) AS failed_ts,"
        "  min(is_stop) AND NOT sizes.has_steps AS was_stopped FROM fatal JOIN sizes USING "
        "(job_key)"
        "  GROUP BY 1)"
        " SELECT number FROM fatal JOIN (SELECT *, (max(failed_ts) OVER (PARTITION BY was_stopped)"
        "  - failed_ts) / ? AS age FROM jobs) AS job USING (job_key) ORDER BY was_stopped, age,"
        " max(ranks, 1) DESC, job.has_steps DESC, failed_ts DESC, job_key, is_cause DESC, ts",
        sql_int(MINUTE));
    for (size_t place = 0; sql_next(sql, rows); place++)
        findings->items[sqlite3_column_int64(rows, 0)]->fatal.place = place;
    sql_reset(&rows);
    sql_script(sql, "DROP TABLE doctor_fatal");
}

static int compare_findings(const void *first, const void *second)
{
    const struct finding *a = *(const struct finding *const *)first;
    const struct finding *b = *(const struct finding *const *)second;
    if (a->is_fatal != b->is_fatal)
        return a->is_fatal ? -1 : 1;
    if (a->fatal.place != b->fatal.place)
        return COMPARE(a->fatal.place, b->fatal.place);
    if (a->cost != b->cost)
        return COMPARE(b->cost, a->cost);
    return a->window.from != b->window.from ? COMPARE(a->window.from, b->window.from)
                                            : strcmp(a->kind, b->kind);
}

static void run_checks(doctor_check *const *checks, struct view *view, struct findings *findings)
{
    for (; *checks && !view->session.reader.sql.error; checks++) {
        progress_show("examining", 0, 0);
        (*checks)(view, findings);
    }
}

void doctor_examine(struct view *view, struct findings *findings)
{
    run_checks(process_checks, view, findings);
    run_checks(step_checks, view, findings);
    check_failed_command(view, findings);
    sql_check_memory(&view->session.reader.sql, !findings->failed);
    if (findings->count < 2)
        return;
    place_fatal(&view->session.reader.sql, findings);
    qsort(findings->items, findings->count, sizeof(struct finding *), compare_findings);
}

#define VIEW_OF(s) ((struct view *)((char *)(s)-offsetof(struct view, session)))
int doctor_run(struct session *session, const struct selection *selection,
               struct findings *findings, struct notices *notices)
{
    (void)selection;
    (void)notices;
    doctor_examine(VIEW_OF(session), findings);
    return session->reader.sql.error;
}
bool doctor_finds_death(struct session *session, int64_t process_id)
{
    int64_t end =
        SQL_INT(&session->reader.sql, 0,
                "SELECT end_ts FROM main.processes WHERE process_id = ? AND " HAS_ENDED_BADLY,
                sql_int(process_id));
    return end && process_has_died(VIEW_OF(session), process_id, end);
}
bool doctor_finds_stuck(struct session *session, const struct running_span *span)
{
    return span_is_stuck(&session->reader, span, &(struct usual_times){0});
}
bool doctor_finds_stall(struct session *session, const struct selection *selection,
                        int64_t process_id, struct stall *stall)
{
    (void)selection;
    return process_is_stalled(VIEW_OF(session), process_id, stall);
}
