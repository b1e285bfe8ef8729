-- For each collective and rank, how long it waited for the others. All ranks leave together, so the
-- one that spent the least time in it came last, and what the others spent beyond that is their wait.
-- No clock is compared with another. Collectives without a sequence number are matched by their step,
-- name and place in the step, where every rank has equally many. Only the ranks of one launch are
-- compared, and processes without a rank only within a job.
CREATE VIEW collective_waits AS
SELECT ts, dur, dur - least_dur AS wait, mean_dur - least_dur AS mean_wait,
       name, group_name, seq, step, ranks, group_size,
       process_id = last_process_id AS is_last, last_rank, last_process_id, job,
       pid, process_id, host, rank, session
FROM (SELECT *, count(*) OVER same AS ranks, max(open) OVER same AS is_unfinished,
             min(alike) OVER same = max(alike) OVER same AS is_matched,
             first_value(dur) OVER same AS least_dur, first_value(rank) OVER same AS last_rank,
             CAST(avg(dur) OVER same AS INTEGER) AS mean_dur,
             first_value(process_id) OVER same AS last_process_id
      FROM (SELECT parts.*, job, attempt, row_number() OVER own AS place,
                   ifnull(iif(parts.rank NOTNULL, launch, NULL), job_key) AS together,
                   iif(seq IS NULL, count(*) OVER own, 1) AS alike
            FROM (SELECT *, coalesce(seq, step || ' ' || name) AS matched_by FROM collectives
                  WHERE waits_for_all AND coalesce(seq, step + rank) IS NOT NULL) AS parts
            CROSS JOIN main.processes USING (process_id)
            CROSS JOIN (SELECT process_id, job_key, min(launch) AS launch
                        FROM process_jobs LEFT JOIN training_loops USING (process_id) GROUP BY 1) USING (process_id)
            -- Of a rank's parts of one collective, the kernel tells most, and the call least.
            WINDOW own AS (PARTITION BY process_id, group_name, matched_by
                           ORDER BY part = 'call', part = 'work', ts
                           ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING))
      WHERE seq IS NULL OR place = 1
      WINDOW same AS (PARTITION BY together, attempt, group_name, matched_by, place ORDER BY dur, rank
                      ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING))
WHERE ranks > 1 AND is_matched AND NOT is_unfinished;
