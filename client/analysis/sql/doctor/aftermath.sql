-- The errors and hangs, by their number in the list.
CREATE TEMP TABLE doctor_failure_findings (number, kind, process_id INTEGER, ts, is_fatal, is_cause, cause, summary);

-- Those that followed from their job's first failure, the `root`. Ranks begin to wait for one a moment before it
-- fails. A hang that came earlier than that is the job's cause itself, and nothing follows from a death after it.
CREATE TEMP VIEW doctor_followers AS
WITH found AS (
    SELECT finding.*, job.job_key, job.parent_id, rank, pid, start_ts, error_ts, ifnull(was_outlived, 0) AS was_outlived
    FROM doctor_failure_findings AS finding JOIN process_jobs AS job USING (process_id)
    JOIN main.processes USING (process_id) LEFT JOIN failures USING (process_id)),
roots AS (
    SELECT *, min(ts - is_cause * 4000000000000000000) FROM found
    WHERE kind = 'error' AND is_fatal AND NOT was_outlived GROUP BY job_key)
SELECT own.number, root.number AS root, own.process_id, own.kind, own.rank, own.pid, own.ts, own.summary,
       (root.process_id, own.process_id) IN (SELECT process_id, stepper_id FROM doctor_workers) AS is_served_by_root
FROM roots AS root JOIN found AS own USING (job_key)
WHERE own.number != root.number AND NOT own.was_outlived
  AND NOT EXISTS (SELECT 1 FROM found WHERE job_key = root.job_key AND kind = 'hang' AND is_fatal
                  AND ts < root.ts - 1000000000)
  -- A later attempt, and a process that went on, failed for reasons of their own.
  AND own.start_ts <= root.ts
  AND NOT EXISTS (SELECT 1 FROM main.steps WHERE process_id = own.process_id AND ts > root.ts LIMIT 1 OFFSET 19)
  AND (own.kind = 'error' AND own.is_fatal AND NOT own.is_cause AND own.ts > root.ts - 60000000000
       OR own.ts >= root.ts - 1000000000 AND CASE
           WHEN own.process_id = root.process_id THEN 1
           WHEN own.parent_id IS root.process_id OR root.parent_id IS own.process_id THEN 1
           WHEN own.rank ISNULL THEN 0
           WHEN own.cause = root.cause AND own.cause != 'exception' THEN 1
           WHEN own.cause IN ('out_of_memory', 'disk_full', 'shared_memory_full') THEN 0
           -- Another exception follows only if it is about the other ranks.
           ELSE own.kind = 'hang' OR own.error_ts ISNULL OR own.summary LIKE '%gloo%' OR own.summary LIKE '%nccl%'
                OR own.summary LIKE '%torch.distributed.%' END);

-- What each hang, known by its process, has taken in. If the hang only follows, so does that.
CREATE TEMP TABLE doctor_absorbed (hang_process_id INTEGER, kind, process_id INTEGER, ts, summary);

CREATE TEMP VIEW doctor_all_followers AS
SELECT root, kind, rank, pid, ts, summary FROM doctor_followers
UNION ALL
SELECT root, effect.kind, own.rank, own.pid, effect.ts, effect.summary
FROM doctor_followers AS hang JOIN doctor_absorbed AS effect ON hang_process_id = hang.process_id
JOIN main.processes AS own ON own.process_id = effect.process_id WHERE hang.kind = 'hang';
