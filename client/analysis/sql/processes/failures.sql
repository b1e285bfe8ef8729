-- The errors in which a loop or a launcher says that a child of its own has failed.
CREATE VIEW child_errors AS
SELECT process_id, ts FROM errors
WHERE kind = 'error' AND (message GLOB '*DataLoader worker (pid*' OR message GLOB '*.Process[ER]*edException: *'
                          OR message GLOB '*.ChildFailedError: *' OR message GLOB '*.BrokenProcessPool: *');

-- The children that those are about. An idle worker's end is no death by itself. The others are then
-- dismissed with SIGTERM.
CREATE VIEW missed_children AS
SELECT DISTINCT child.process_id, end_ts, CAST(json_extract(properties, '$.exit_signal') AS INTEGER) AS exit_signal,
       CAST(json_extract(properties, '$.exit_status') AS INTEGER) AS exit_status
FROM child_errors AS error CROSS JOIN process_parents AS child ON parent_id = error.process_id
CROSS JOIN main.processes AS own ON own.process_id = child.process_id
WHERE end_ts BETWEEN error.ts - 10000000000 AND error.ts + 1000000000 AND json_valid(properties)
  AND (exit_signal != 15 OR exit_status != 0);

-- The processes that died in the window, or raised an exception that nothing caught. `error_ts` is the
-- first error that one did not outlive: an error that comes over 10 s before a death is not its cause,
-- unless nothing caught it. A worker `was_outlived` if its parent went on for five more steps.
CREATE VIEW failed_processes AS
WITH died AS (
    SELECT process_id, ts AS died_ts, exit_signal, exit_status, span FROM deaths
    WHERE process_id IN (SELECT process_id FROM bad_ends, time_window WHERE end_ts <= window_end)
    UNION ALL
    SELECT *, NULL FROM missed_children AS child
    WHERE NOT EXISTS (SELECT 1 FROM deaths WHERE process_id = child.process_id)),
raised AS (
    SELECT process_id, min(ts) AS error_ts,
           -- What gloo, NCCL and the store say of a peer that is gone.
           message LIKE '%connection closed%' OR message LIKE '%reset by peer%' OR message LIKE '%broken pipe%'
           OR message LIKE '%remote process exited%' OR message LIKE '%failed to recv%' AS has_lost_peer
    FROM errors AS error LEFT JOIN died USING (process_id)
    WHERE kind = 'error' AND (died_ts - ts <= 10000000000 OR EXISTS
              (SELECT 1 FROM uncaught_errors WHERE process_id = error.process_id AND ts = error.ts))
      AND NOT EXISTS (SELECT 1 FROM main.steps WHERE process_id = error.process_id AND ts > error.ts)
    GROUP BY 1)
SELECT process_id, job_key, parent_id, ifnull(error_ts, died_ts) AS ts, error_ts, died_ts, exit_signal,
       exit_status, span, ifnull(has_lost_peer, 0) AS has_lost_peer,
       NOT has_steps AND EXISTS (SELECT 1 FROM main.steps WHERE process_id = job.parent_id
                                 AND ts > ifnull(error_ts, died_ts) LIMIT 1 OFFSET 4) AS was_outlived
FROM (SELECT process_id FROM died UNION SELECT process_id FROM raised)
CROSS JOIN process_jobs AS job USING (process_id)
LEFT JOIN died USING (process_id) LEFT JOIN raised USING (process_id);

-- Pairs of failed ranks of a job, of which one entered a collective that the other did not. It compares
-- the last 16 s (DOCTOR_LONGEST_DYING) of up to 32 ranks, of the jobs that failed last.
CREATE VIEW failure_waits AS
WITH compared AS (
    SELECT * FROM (SELECT process_id, job_key, ts, exit_signal, has_lost_peer,
                          count(*) OVER job AS count, max(ts) OVER job AS job_ts
                   FROM failed_processes JOIN main.processes USING (process_id) WHERE rank NOTNULL
                   WINDOW job AS (PARTITION BY job_key))
    WHERE count > 1 ORDER BY job_ts DESC, has_lost_peer, ts LIMIT 32),
entered AS (
    SELECT own.process_id, job_key, exit_signal, group_name, max(seq) AS seq
    FROM compared AS own CROSS JOIN collectives(own.ts - 16000000000, own.ts + 1) AS part
    WHERE part.process_id = own.process_id AND seq NOTNULL GROUP BY 1, group_name)
SELECT waiter.process_id AS waiter_id, absent.process_id AS absent_id, absent.exit_signal AS absent_signal
FROM entered AS waiter JOIN entered AS absent USING (job_key, group_name) WHERE absent.seq < waiter.seq;

-- `failed_processes`, with `is_cause` 0 for one that followed from another's failure, or whose job went
-- on. The order of the ends does not tell: a rank that leaves closes its sockets long before it has
-- finished exiting, and those that it fails may be quicker, or have the launcher end it.
CREATE VIEW failures AS
WITH waits AS (SELECT * FROM failure_waits)
SELECT *, max(ts) OVER (PARTITION BY job_key) AS job_ts, CASE
    WHEN was_outlived OR has_lost_peer THEN 0
    WHEN process_id IN (SELECT parent_id FROM failed_processes AS child WHERE NOT was_outlived
                        AND ts < (SELECT ts FROM failed_processes WHERE process_id = child.parent_id)) THEN 0
    WHEN process_id IN (SELECT process_id FROM child_errors)
     AND process_id IN (SELECT parent_id FROM failed_processes WHERE NOT was_outlived) THEN 0
    WHEN error_ts NOTNULL THEN 1
    WHEN exit_status NOTNULL AND process_id IN (SELECT waiter_id FROM waits WHERE absent_signal IS NOT 15) THEN 0
    -- A launcher's SIGTERM follows any earlier failure, unless that one was waiting for this process.
    WHEN exit_signal = 15 AND process_id NOT IN (SELECT absent_id FROM waits)
     AND ts > (SELECT min(ts) FROM failed_processes WHERE job_key = own.job_key AND NOT was_outlived) THEN 0
    ELSE 1 END AS is_cause
FROM failed_processes AS own;
