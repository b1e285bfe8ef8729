-- Each process with its parent, if that is recorded: the latest of its pid that lived at the same time.
CREATE VIEW process_parents AS
SELECT own.process_id, parent.process_id AS parent_id, max(parent.start_ts) AS parent_start_ts
FROM main.processes AS own LEFT JOIN main.processes AS parent
  ON parent.pid = own.ppid AND parent.pid > 0 AND parent.host IS own.host
 AND ifnull(parent.start_ts <= own.end_ts, 1) AND ifnull(parent.end_ts >= own.start_ts, 1)
GROUP BY 1;

-- The port at which each process's ranks meet. SQLite may refuse JSON's functions in a plain export's views.
CREATE VIEW process_ports AS
SELECT process_id,
       CAST(substr(environment, nullif(instr(environment, '"MASTER_PORT":"'), 0) + 15) AS INTEGER) AS port
FROM main.processes;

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
           ifnull(max(world_size), '') || ' ' || ifnull(max(iif(rank NOTNULL, port, NULL)), '') AS world
    FROM tree JOIN main.processes USING (process_id) JOIN process_ports USING (process_id) GROUP BY 1),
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

-- The processes that run a job's loop: those with steps, or in a job without any, its ranks, or else those
-- whose parent is not recorded. `launch` is equal only for ranks that train together, so not for two
-- programs of one job, which meet at different ports, nor for a rank and the one that took its place after
-- a restart.
CREATE VIEW training_loops AS
WITH candidates AS (
    SELECT process_id, job_key, has_steps, rank, pid, world_size, start_ts, last_ts, end_ts, port,
           iif(has_steps, 3, iif(rank NOTNULL AND rank IS NOT parent_rank, 2, parent_id ISNULL)) AS standing
    FROM process_jobs JOIN main.processes USING (process_id) JOIN process_ports USING (process_id)
    LEFT JOIN (SELECT process_id AS parent_id, rank AS parent_rank FROM main.processes) USING (parent_id)
    WHERE pid NOTNULL OR name <> 'host' OR has_steps),
loops AS (
    SELECT *, iif(rank ISNULL OR world_size IS 1, -process_id,
                  row_number() OVER (PARTITION BY job_key, world_size, port, rank ORDER BY start_ts)) AS turn
    FROM (SELECT *, max(standing) OVER (PARTITION BY job_key) AS best FROM candidates)
    WHERE standing = best OR standing = 2 AND world_size > 1 AND pid NOTNULL)
SELECT process_id, min(process_id) OVER (PARTITION BY job_key, world_size, port, turn) AS launch, has_steps, rank,
       pid, start_ts, last_ts, end_ts
FROM loops;
