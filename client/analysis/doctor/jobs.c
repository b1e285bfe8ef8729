#include "client/analysis/doctor/jobs.h"

static void find_parents(struct sql *sql)
{
    sql_script(
        sql,
        "CREATE TEMP TABLE doctor_lives AS SELECT process_id, host, pid, ppid, job, rank,"
        " world_size, start_ts, ifnull(end_ts, 9223372036854775807) AS end_ts,"
        " iif(rank NOTNULL AND json_valid(environment), json_extract(environment, '$.MASTER_PORT'),"
        "  NULL) AS port FROM main.processes;"
        "CREATE INDEX temp.doctor_lives_by_pid ON doctor_lives (pid);"
        "INSERT INTO doctor_jobs SELECT process_id, 'process ' || process_id,"
        " (SELECT process_id FROM doctor_lives AS parent WHERE pid = own.ppid AND pid > 0"
        "  AND host IS own.host AND start_ts <= own.end_ts AND end_ts >= own.start_ts"
        "  ORDER BY start_ts DESC),"
        " EXISTS (SELECT 1 FROM main.steps WHERE process_id = own.process_id)"
        " FROM doctor_lives AS own;"
        "CREATE INDEX temp.doctor_jobs_by_parent ON doctor_jobs (parent_id)");
}

/* A family is a process whose parent is not recorded, and its descendants. */
static void find_families(struct sql *sql)
{
    sql_script(sql,
               "CREATE TEMP TABLE doctor_families AS WITH RECURSIVE tree (process_id, root) AS"
               " (SELECT process_id, process_id FROM doctor_jobs WHERE parent_id ISNULL UNION ALL"
               "  SELECT child.process_id, root FROM tree JOIN doctor_jobs AS child"
               "  ON parent_id = tree.process_id)"
               " SELECT * FROM tree JOIN doctor_lives USING (process_id)");
}

/* Without an id, a process is in its family's job. Families with ranks are one job while they
 * overlap in time, and agree on the world's size and port. All of one `run` or import is one. */
static void name_jobs(struct sql *sql)
{
    SQL_RUN(sql,
            "WITH whole AS (SELECT root, max(job) AS job, count(rank) > 0 AS has_ranks,"
            "  ifnull(max(world_size), '') || ' ' || ifnull(max(port), '') AS world,"
            "  min(start_ts) AS start_ts, max(end_ts) AS end_ts FROM doctor_families GROUP BY 1),"
            " marked AS (SELECT *, ifnull(start_ts > max(end_ts) OVER (PARTITION BY job, has_ranks,"
            "  world ORDER BY start_ts ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0)"
            "  AS is_new FROM whole),"
            " named AS (SELECT root, CASE WHEN job NOTNULL THEN 'job ' || job WHEN ? THEN 'all'"
            "  WHEN has_ranks THEN 'ranks ' || world || ' ' || sum(is_new) OVER (PARTITION BY job,"
            "   has_ranks, world ORDER BY start_ts) ELSE 'process ' || root END AS job_key"
            "  FROM marked)"
            " UPDATE doctor_jobs SET job_key = ifnull('job ' || job, named.job_key)"
            " FROM doctor_families AS member JOIN named USING (root)"
            " WHERE member.process_id = doctor_jobs.process_id",
            sql_int(SQL_INT(sql, 0,
                            "SELECT 1 FROM main.meta WHERE key IN ('filter_run', 'imported')"
                            " AND value NOTNULL")));
}

void jobs_prepare(struct view *view, struct findings *findings)
{
    (void)findings;
    struct sql *sql = &view->session.reader.sql;
    sql_script(sql,
               "DROP TABLE IF EXISTS temp.doctor_jobs; CREATE TEMP TABLE doctor_jobs"
               " (process_id INTEGER PRIMARY KEY, job_key TEXT, parent_id INTEGER, has_steps)");
    find_parents(sql);
    find_families(sql);
    name_jobs(sql);
    sql_script(sql, "CREATE INDEX temp.doctor_jobs_by_key ON doctor_jobs (job_key);"
                    "DROP TABLE doctor_lives; DROP TABLE doctor_families");
}
