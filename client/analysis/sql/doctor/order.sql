-- The fatal findings, by their number in the list.
CREATE TEMP TABLE doctor_fatal (number, kind, process_id INTEGER, ts, is_cause);

-- Jobs are kept apart, and the latest to fail is what the user most likely asks about. Within a minute
-- the larger goes first. A program without steps that was merely stopped, by SIGKILL or SIGTERM, goes last.
CREATE TEMP VIEW doctor_fatal_order AS
WITH fatal AS (
    SELECT *, kind = 'error' AND process_id IN (SELECT process_id FROM failures WHERE exit_signal IN (9, 15)) AS is_stop
    FROM doctor_fatal JOIN process_jobs USING (process_id)),
sizes AS (
    SELECT job_key, count(DISTINCT rank) AS ranks, max(has_steps) AS has_steps
    FROM process_jobs JOIN main.processes USING (process_id) WHERE job_key IN (SELECT job_key FROM fatal) GROUP BY 1),
jobs AS (
    SELECT job_key, ranks, sizes.has_steps, max(ts) AS failed_ts, min(is_stop) AND NOT sizes.has_steps AS was_stopped
    FROM fatal JOIN sizes USING (job_key) GROUP BY 1)
SELECT number FROM fatal
JOIN (SELECT *, (max(failed_ts) OVER (PARTITION BY was_stopped) - failed_ts) / 60000000000 AS age FROM jobs) AS job
USING (job_key)
ORDER BY was_stopped, age, max(ranks, 1) DESC, job.has_steps DESC, failed_ts DESC, job_key, is_cause DESC, ts;
