/* The part of the window that says how a job usually runs. */
#include "client/analysis/doctor/step_checks.h"

enum {
    AFFORDABLE_SPANS = 2000000,
    ENOUGH_STEPS = 20,
};

/* A loss without a process is its whole host's. */
static void list_losses(struct sql *sql)
{
    SQL_RUN(sql, "CREATE TEMP TABLE doctor_losses AS"
                 " SELECT processes.process_id, ts, ts + dur AS end_ts, reason FROM losses"
                 " JOIN processes ON processes.process_id = losses.process_id"
                 "  OR losses.process_id IS NULL AND processes.host IS losses.host"
                 " WHERE " LOSS_LEAVES_HOLE);
    SQL_RUN(sql, "CREATE INDEX temp.doctor_losses_by_process ON doctor_losses (process_id, ts)");
}

#define LOSSES_OF(row, length)                                                                     \
    "SELECT 1 FROM doctor_losses AS lost WHERE lost.process_id = " row ".process_id"               \
    " AND lost.ts < " row ".ts + " length " AND lost.end_ts > " row ".ts"

static void list_steps(struct sql *sql, const struct selection *window)
{
    SQL_RUN(sql,
            "CREATE TEMP TABLE doctor_steps AS SELECT * FROM"
            " (SELECT process_id, step, ts, dur, max(dur, coalesce((SELECT min(ts) FROM main.steps"
            "   WHERE process_id = own.process_id AND ts > own.ts AND ts <= ?2) - ts, 0)) AS period"
            "  FROM step_times AS own WHERE NOT warmup AND ts >= ?1 AND ts + dur <= ?2) AS whole"
            " WHERE NOT EXISTS (" LOSSES_OF("whole", "period") " AND reason NOT GLOB 'gpu_*')",
            sql_int(window->from), sql_int(window->to));
    SQL_RUN(sql, "CREATE INDEX temp.doctor_steps_by_number ON doctor_steps (process_id, step)");
}

#define PACES_OF(steps)                                                                            \
    "SELECT process_id, count, total(dur) AS total, min(ts) AS from_ts, max(ts + dur) AS to_ts,"   \
    " max(iif(place = count / 2, dur, NULL)) AS median,"                                           \
    " max(iif(place = count / 2, ts, NULL)) AS median_ts,"                                         \
    " max(iif(place = (count - 1) * 3 / 4, dur, 0))"                                               \
    "  - max(iif(place = count / 4, dur, 0)) AS spread"                                            \
    " FROM (SELECT process_id, ts, dur,"                                                           \
    "  row_number() OVER (PARTITION BY process_id ORDER BY dur) - 1 AS place FROM " steps ")"      \
    " JOIN (SELECT process_id, count(*) AS count FROM " steps " GROUP BY 1)"                       \
    " USING (process_id) GROUP BY 1"

static void list_paces(struct sql *sql)
{
    SQL_RUN(sql, "CREATE TEMP TABLE doctor_paces AS " PACES_OF("doctor_steps"));
    SQL_RUN(sql, "CREATE INDEX temp.doctor_paces_by_process ON doctor_paces (process_id)");
}

/* A few steps cannot say what is typical, least of all if they were chosen for a slow one. */
static void list_norms(struct sql *sql, const struct selection *window)
{
    SQL_RUN(
        sql,
        "CREATE TEMP TABLE doctor_norms AS WITH"
        " few AS (SELECT process_id FROM doctor_paces WHERE count < ?3),"
        " around AS (SELECT process_id, ts, dur FROM few CROSS JOIN doctor_steps USING (process_id)"
        "  UNION ALL SELECT few.process_id, ts, dur FROM few CROSS JOIN main.steps AS near"
        "  WHERE near.process_id = few.process_id AND NOT open AND near.ts IN"
        "   (SELECT ts FROM main.steps WHERE process_id = few.process_id AND ts < ?1"
        "    ORDER BY ts DESC LIMIT ?4)"
        "  UNION ALL SELECT few.process_id, ts, dur FROM few CROSS JOIN main.steps AS near"
        "  WHERE near.process_id = few.process_id AND NOT open AND near.ts IN"
        "   (SELECT ts FROM main.steps WHERE process_id = few.process_id AND ts >= ?2"
        "    ORDER BY ts LIMIT ?4))"
        " SELECT * FROM doctor_paces WHERE count >= ?3 UNION ALL " PACES_OF("around"),
        sql_int(window->from), sql_int(window->to), sql_int(ENOUGH_STEPS),
        sql_int(DOCTOR_STEPS_AROUND));
    SQL_RUN(sql, "CREATE INDEX temp.doctor_norms_by_process ON doctor_norms (process_id)");
}

static void list_gpus(struct sql *sql)
{
    SQL_RUN(sql,
            "CREATE TEMP TABLE doctor_gpus AS SELECT process_id, gpu_id, device, pid, rank, host,"
            " min(ts) AS from_ts, max(ts + dur) AS to_ts, sum(dur) AS dur, sum(busy) AS busy,"
            " sum(idle) AS idle, sum(communication) AS communication,"
            " sum(exposed_communication) AS exposed, sum(kernels) AS kernels,"
            " coalesce(median_ts, min(ts)) AS shown_ts,"
            " coalesce(2 * median, min(sum(dur), 10000000000)) AS shown_dur"
            " FROM gpu_steps AS part LEFT JOIN doctor_paces USING (process_id)"
            " WHERE coalesce(ts >= from_ts AND ts < to_ts, NOT EXISTS"
            "  (SELECT 1 FROM main.steps WHERE process_id = part.process_id AND NOT open))"
            " AND NOT EXISTS (" LOSSES_OF("part", "part.dur") ") GROUP BY 1, 2");
}

void steady_state_prepare(struct view *view, struct findings *findings)
{
    (void)findings;
    struct sql *sql = &view->session.reader.sql;
    sql_script(sql,
               "DROP TABLE IF EXISTS temp.doctor_losses; DROP TABLE IF EXISTS temp.doctor_steps;"
               "DROP TABLE IF EXISTS temp.doctor_paces; DROP TABLE IF EXISTS temp.doctor_gpus;"
               "DROP TABLE IF EXISTS temp.doctor_norms");
    list_losses(sql);
    list_steps(sql, &view->session.reader.selection);
    list_paces(sql);
    list_norms(sql, &view->session.reader.selection);
    list_gpus(sql);
}

double steady_state_affordable_share(struct view *view)
{
    struct plan plan = {0};
    plan_make(&view->session.reader, &view->session.reader.selection, EVENT_SPAN, &PLAN_EVERYTHING,
              &plan);
    int64_t spans = 0;
    for (size_t index = 0; index < plan.count; index++)
        spans += plan.chunks[index].events;
    plan_free(&plan);
    return spans > AFFORDABLE_SPANS ? AFFORDABLE_SPANS / (double)spans : 1;
}
