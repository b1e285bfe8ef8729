-- The processes that run a job's loop: those with steps, or in a job without any, its ranks, or else those
-- whose parent is not recorded. `launch` is equal only for ranks that train together, so not for two
-- programs of one job, nor for a rank and the one that took its place after a restart.
CREATE VIEW training_loops AS
WITH candidates AS (
    SELECT process_id, job_key, has_steps, rank, pid, world_size, start_ts, last_ts, end_ts,
           iif(has_steps, 3, iif(rank NOTNULL AND rank IS NOT parent_rank, 2, parent_id ISNULL)) AS standing
    FROM process_jobs JOIN main.processes USING (process_id)
    LEFT JOIN (SELECT process_id AS parent_id, rank AS parent_rank FROM main.processes) USING (parent_id)
    WHERE pid NOTNULL OR name <> 'host' OR has_steps),
loops AS (
    SELECT *, iif(rank ISNULL OR world_size IS 1, -process_id,
                  row_number() OVER (PARTITION BY job_key, world_size, rank ORDER BY start_ts)) AS turn
    FROM (SELECT *, max(standing) OVER (PARTITION BY job_key) AS best FROM candidates)
    WHERE standing = best OR standing = 2 AND world_size > 1)
SELECT process_id, min(process_id) OVER (PARTITION BY job_key, world_size, turn) AS launch, has_steps, rank, pid,
       start_ts, last_ts, end_ts
FROM loops;

-- Where the time of each launch went, as a mean over its ranks. `percent` sums to 100 for each.
CREATE VIEW account AS
SELECT launch, (SELECT job FROM main.processes WHERE process_id = launch) AS job, ranks, part, function, file, line,
       dur, 100.0 * dur / sum(dur) OVER (PARTITION BY launch) AS percent, step_dur
FROM (SELECT launch, ranks, part, function, file, line, max(dur), sum(dur) / ranks AS dur,
             sum(step_dur) / ranks AS step_dur
      FROM (SELECT *, max(place) OVER (PARTITION BY launch) AS ranks
            FROM (SELECT *, dense_rank() OVER (PARTITION BY launch ORDER BY process_id) AS place
                  FROM process_accounts))
      GROUP BY launch, part, iif(part = 'user_code', function, NULL), iif(part = 'user_code', file, NULL))
ORDER BY launch, dur DESC;
