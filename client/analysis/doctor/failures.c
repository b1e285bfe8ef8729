#include "client/analysis/doctor/failures.h"

#include "client/analysis/doctor/process_checks.h"

#include <signal.h>

enum {
    MOST_COMPARED = 32,
    STEPS_OF_GOING_ON = 5,
};

/* An error that comes longer before a death is not its cause, unless nothing caught it. */
#define LAST_WORD_TIME (10 * SECOND)

/* ---- Who failed ---- */

/* Asked for all at once, the view would read every span of each dead process. */
bool process_has_died(struct view *view, int64_t process_id, int64_t end_ts)
{
    LOOK_AT(view, last_moments(end_ts));
    return SQL_INT(&view->session.reader.sql, 0, "SELECT 1 FROM deaths WHERE process_id = ?",
                   sql_int(process_id));
}

static void add_deaths(struct view *view)
{
    struct sql *sql = &view->session.reader.sql;
    SQL_ROWS rows = SQL_QUERY(
        sql, "SELECT process_id, end_ts FROM processes WHERE end_ts <= ? AND " HAS_ENDED_BADLY,
        sql_int(view->session.reader.selection.to));
    while (sql_next(sql, rows)) {
        LOOK_AT(view, last_moments(integer_at(rows, 1)));
        SQL_RUN(sql,
                "INSERT INTO doctor_failures (process_id, died_ts, exit_signal, exit_status, span,"
                " step) SELECT process_id, ts, exit_signal, exit_status, span, step FROM deaths"
                " WHERE process_id = ?",
                sql_int(integer_at(rows, 0)));
    }
}

/* The messages are gloo's, NCCL's and the store's for a peer that is gone. */
static void add_last_errors(struct sql *sql)
{
    SQL_RUN(sql,
            "INSERT INTO doctor_failures (process_id, error_ts, has_lost_peer) SELECT process_id,"
            " min(error.ts), message LIKE '%connection closed%' OR message LIKE '%reset by peer%'"
            "  OR message LIKE '%broken pipe%' OR message LIKE '%remote process exited%'"
            "  OR message LIKE '%failed to recv%'"
            " FROM errors AS error CROSS JOIN main.processes USING (process_id)"
            " LEFT JOIN doctor_failures USING (process_id) WHERE kind = 'error'"
            " AND (" IS_UNCAUGHT " OR died_ts - error.ts <= ?) AND NOT EXISTS"
            "  (SELECT 1 FROM main.steps WHERE process_id = error.process_id AND ts > error.ts)"
            " GROUP BY 1 ON CONFLICT (process_id) DO UPDATE SET error_ts = excluded.error_ts,"
            " has_lost_peer = excluded.has_lost_peer",
            sql_int(LAST_WORD_TIME));
}

/* ---- Who began it ----
 *
 * The order of the ends does not tell. A rank that leaves closes its sockets long before it has
 * finished exiting, and those that it fails may be quicker, or have the launcher end it. */

static void set_aside_those_outlived(struct sql *sql)
{
    SQL_RUN(
        sql,
        "UPDATE doctor_failures AS own SET was_outlived = 1, is_cause = 0 FROM doctor_jobs AS me"
        " WHERE me.process_id = own.process_id AND NOT has_steps AND (SELECT count(*) FROM"
        " (SELECT 1 FROM main.steps WHERE process_id = me.parent_id AND ts > own.ts LIMIT ?1))"
        " = ?1",
        sql_int(STEPS_OF_GOING_ON));
}

static void note_last_collectives(struct view *view)
{
    struct sql *sql = &view->session.reader.sql;
    SQL_ROWS rows = SQL_QUERY(
        sql,
        "SELECT process_id, ts FROM (SELECT *, count(*) OVER job AS count, max(ts) OVER job AS last"
        "  FROM doctor_failures JOIN main.processes USING (process_id) WHERE rank NOTNULL"
        "  WINDOW job AS (PARTITION BY job_key))"
        " WHERE count > 1 ORDER BY last DESC, has_lost_peer, ts LIMIT ?",
        sql_int(MOST_COMPARED));
    while (sql_next(sql, rows)) {
        int64_t ts = integer_at(rows, 1);
        LOOK_AT(view, ((struct time_range){ts - DOCTOR_LONGEST_DYING, ts + 1}));
        SQL_RUN(sql,
                "INSERT INTO doctor_reached SELECT ?1, group_name, max(seq) FROM collectives"
                " WHERE process_id = ?1 AND seq NOTNULL GROUP BY 2",
                sql_int(integer_at(rows, 0)));
    }
}

/* One that waited for a failed rank entered a collective which that rank did not. A launcher's
 * SIGTERM follows any earlier failure, unless that one was waiting for this process. */
static void mark_followers(struct sql *sql)
{
    SQL_RUN(sql,
            "WITH waits AS (SELECT waiter.process_id AS waiter_id, absent.process_id AS absent_id,"
            "   absent.exit_signal AS absent_signal FROM doctor_reached AS ahead"
            "  JOIN doctor_reached AS behind ON behind.group_name = ahead.group_name"
            "   AND behind.seq < ahead.seq"
            "  JOIN doctor_failures AS waiter ON waiter.process_id = ahead.process_id"
            "  JOIN doctor_failures AS absent ON absent.process_id = behind.process_id"
            "   AND absent.job_key = waiter.job_key),"
            " relatives AS (SELECT parent_id, ts FROM doctor_failures"
            "  JOIN doctor_jobs USING (process_id) WHERE NOT was_outlived)"
            " UPDATE doctor_failures AS own SET is_cause = 0 WHERE has_lost_peer"
            " OR process_id IN (SELECT parent_id FROM relatives AS child WHERE ts <"
            "  (SELECT ts FROM doctor_failures WHERE process_id = child.parent_id))"
            " OR error_ts ISNULL AND exit_status NOTNULL AND process_id IN"
            "  (SELECT waiter_id FROM waits WHERE absent_signal IS NOT ?1)"
            " OR exit_signal = ?1 AND error_ts ISNULL AND process_id NOT IN"
            "  (SELECT absent_id FROM waits) AND ts > (SELECT min(ts) FROM doctor_failures"
            "   WHERE job_key = own.job_key AND NOT was_outlived)",
            sql_int(SIGTERM));
}

void failures_prepare(struct view *view, struct findings *findings)
{
    (void)findings;
    struct sql *sql = &view->session.reader.sql;
    sql_script(sql,
               "DROP TABLE IF EXISTS temp.doctor_failures; CREATE TEMP TABLE doctor_failures"
               " (process_id INTEGER PRIMARY KEY, died_ts, exit_signal, exit_status, span, step,"
               "  error_ts, ts, job_key TEXT, has_lost_peer DEFAULT 0, was_outlived DEFAULT 0,"
               "  is_cause DEFAULT 1);"
               "CREATE INDEX temp.doctor_failures_by_job ON doctor_failures (job_key, ts);"
               "CREATE TEMP TABLE doctor_reached (process_id, group_name, seq)");
    add_deaths(view);
    add_last_errors(sql);
    SQL_RUN(sql, "UPDATE doctor_failures AS own SET ts = ifnull(error_ts, died_ts), job_key ="
                 " (SELECT job_key FROM doctor_jobs WHERE process_id = own.process_id)");
    set_aside_those_outlived(sql);
    note_last_collectives(view);
    mark_followers(sql);
    sql_script(sql, "DROP TABLE doctor_reached");
}
