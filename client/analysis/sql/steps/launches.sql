-- The launch that each process works for: its own if it has steps or is a rank, and else that of its nearest
-- ancestor. It is NULL for the others, such as a launcher, which belong to their job as a whole.
CREATE VIEW process_launches AS
WITH RECURSIVE jobs AS (SELECT * FROM process_jobs),
loops AS (
    SELECT process_id, launch FROM training_loops
    WHERE has_steps OR rank NOTNULL
      AND process_id NOT IN (SELECT parent_id FROM jobs WHERE has_steps AND parent_id NOTNULL)),
owned (process_id, launch, is_loop) AS (
    SELECT process_id, launch, 1 FROM loops
    UNION
    SELECT child.process_id, launch, 0 FROM owned JOIN jobs AS child ON parent_id = owned.process_id
    WHERE child.process_id NOT IN (SELECT process_id FROM loops))
SELECT process_id, launch, job_key, ifnull(is_loop, 0) AS is_loop FROM jobs LEFT JOIN owned USING (process_id);

-- What must not be taken for ranks of one another, in the window: each launch, and each job that has none. `launch`
-- is the id of one of its processes. `stepping_dur` is from the start of its first step there to that of its last.
CREATE VIEW launches AS
WITH members AS (
    SELECT *, count(launch) OVER (PARTITION BY job_key) AS of_job
    FROM process_launches JOIN processes USING (process_id) WHERE pid NOTNULL OR name <> 'host' OR is_loop),
ends AS (
    SELECT *, (SELECT min(ts) FROM main.steps WHERE process_id = own.process_id AND ts >= window_start
               AND ts < window_end) AS first_step_ts,
              (SELECT max(ts) FROM main.steps WHERE process_id = own.process_id AND ts >= window_start
               AND ts < window_end) AS last_step_ts
    FROM members AS own, time_window WHERE is_loop OR of_job = 0)
SELECT ifnull(launch, min(process_id)) AS launch, max(job) AS job, count(DISTINCT rank) AS ranks,
       count(*) AS processes, group_concat(pid) AS pids, max(is_loop) AS has_loops,
       min(start_ts) AS from_ts, max(ifnull(end_ts, last_ts)) AS to_ts,
       min((SELECT step FROM main.steps WHERE process_id = ends.process_id AND ts = first_step_ts)) AS first_step,
       max((SELECT step FROM main.steps WHERE process_id = ends.process_id AND ts = last_step_ts)) AS last_step,
       max(last_step_ts) - min(first_step_ts) AS stepping_dur
FROM ends GROUP BY ends.launch, iif(ends.launch ISNULL, job_key, NULL);
