-- Each process with its parent, if that is recorded: the latest of its pid that lived at the same time.
CREATE VIEW process_parents AS
SELECT own.process_id, parent.process_id AS parent_id, max(parent.start_ts) AS parent_start_ts
FROM main.processes AS own LEFT JOIN main.processes AS parent
  ON parent.pid = own.ppid AND parent.pid > 0 AND parent.host IS own.host
 AND ifnull(parent.start_ts <= own.end_ts, 1) AND ifnull(parent.end_ts >= own.start_ts, 1)
GROUP BY 1;

-- Which processes belong together: `job_key` is equal for those of a job, its launcher among them.
-- Without a job's id, a process is in the job of its family, which is a process whose parent is not
-- recorded and its descendants. Families with ranks are one job while they overlap in time, and agree on
-- the world's size and port. All of one `run` or import is one.
CREATE VIEW process_jobs AS
WITH RECURSIVE tree (process_id, root) AS (
    SELECT process_id, process_id FROM process_parents WHERE parent_id ISNULL
    UNION ALL
    SELECT child.process_id, root FROM tree JOIN process_parents AS child ON parent_id = tree.process_id),
families AS (
    SELECT root, max(job) AS job, count(rank) > 0 AS has_ranks, min(start_ts) AS start_ts,
           max(ifnull(end_ts, 9223372036854775807)) AS end_ts,
           ifnull(max(world_size), '') || ' ' || ifnull(max(iif(rank NOTNULL AND json_valid(environment),
               json_extract(environment, '$.MASTER_PORT'), NULL)), '') AS world
    FROM tree JOIN main.processes USING (process_id) GROUP BY 1),
marked AS (
    SELECT *, ifnull(start_ts > max(end_ts) OVER (PARTITION BY job, has_ranks, world ORDER BY start_ts
                                                  ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0) AS is_new
    FROM families),
named AS (
    SELECT root, CASE
        WHEN job NOTNULL THEN 'job ' || job
        WHEN (SELECT count(value) FROM main.meta WHERE key IN ('filter_run', 'imported')) THEN 'all'
        WHEN has_ranks THEN 'ranks ' || world || ' '
            || sum(is_new) OVER (PARTITION BY job, has_ranks, world ORDER BY start_ts)
        ELSE 'process ' || root END AS family_key
    FROM marked)
SELECT process_id, CAST(coalesce('job ' || job, family_key, 'process ' || process_id) AS TEXT) AS job_key,
       parent_id, EXISTS (SELECT 1 FROM main.steps WHERE process_id = own.process_id) AS has_steps
FROM process_parents AS own JOIN main.processes USING (process_id)
LEFT JOIN tree USING (process_id) LEFT JOIN named USING (root);
