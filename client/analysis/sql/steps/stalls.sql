-- The process for which the `stall` trigger saved this session, if it did.
CREATE VIEW stall_triggers AS
SELECT process_id, job, world_size, (SELECT value FROM main.meta WHERE key = 'trigger_ts') AS fired_ts
FROM main.meta CROSS JOIN main.processes
WHERE key = 'trigger' AND value = 'stall' AND pid = (SELECT value FROM main.meta WHERE key = 'trigger_pid');

-- The processes that may have stalled: one that made a step after the window, or ended well, was only
-- slow. `error_ts` is the first exception since its last step that nothing caught.
CREATE VIEW stall_candidates AS
SELECT own.process_id, step, last.ts AS step_ts, start_ts, last_ts, end_ts, used_ts,
       end_ts <= window_end AS has_ended,
       json_extract(properties, '$.exit_signal') AS exit_signal,
       json_extract(properties, '$.exit_status') AS exit_status,
       (SELECT thread_id FROM main_threads WHERE process_id = own.process_id ORDER BY start_ts DESC) AS main_thread_id,
       (SELECT min(ts) FROM uncaught_errors WHERE process_id = own.process_id
        AND ts BETWEEN ifnull(last.ts, own.start_ts) AND window_end) AS error_ts
FROM time_window CROSS JOIN main.processes AS own
LEFT JOIN main.steps AS last ON last.process_id = own.process_id
 AND last.ts = (SELECT max(ts) FROM main.steps WHERE process_id = own.process_id)
WHERE ifnull(last.ts, 0) < window_end AND json_valid(properties)
  AND (end_ts ISNULL OR EXISTS (SELECT 1 FROM bad_ends WHERE process_id = own.process_id));

-- For each rank, the main threads of the other ranks of its job.
CREATE VIEW peer_threads AS
SELECT own.process_id, peer.process_id AS peer_id, peer.rank AS peer_rank, peer.last_ts, thread_id
FROM main.processes AS own CROSS JOIN main.processes AS peer
CROSS JOIN main_threads ON main_threads.process_id = peer.process_id
WHERE peer.job IS own.job AND peer.attempt IS own.attempt AND peer.world_size IS own.world_size
  AND peer.rank <> own.rank;

-- Each process with itself, its children, and the other ranks of its job and their workers.
CREATE VIEW relatives AS
SELECT own.process_id, other.process_id AS relative_id, other.last_ts
FROM main.processes AS own CROSS JOIN main.processes AS other
WHERE other.process_id = own.process_id OR other.ppid = own.pid AND other.host IS own.host
   OR other.job IS own.job AND other.attempt IS own.attempt AND other.world_size IS own.world_size
      AND other.rank + own.rank NOTNULL;

-- What tells whether a process that stands still should have gone on. Without steps, it runs a loop only if it is
-- neither a launcher nor a worker.
CREATE VIEW standstill_facts AS
SELECT process_id, has_steps OR rank NOTNULL AS trains,
       has_steps OR NOT EXISTS (
           SELECT 1 FROM main.processes AS other
           WHERE other.host IS own.host AND other.start_ts <= own.last_ts AND other.last_ts >= own.start_ts
             AND (other.pid = own.ppid AND (other.rank NOTNULL OR own.rank ISNULL)
                  OR other.ppid = own.pid AND (other.rank NOTNULL AND own.rank ISNULL
                      OR EXISTS (SELECT 1 FROM main.steps WHERE process_id = other.process_id)))) AS runs_loop,
       EXISTS (SELECT 1 FROM main.meta WHERE key = 'filter_run' AND value <> '') AS is_run,
       world_size > 1 + (SELECT count(DISTINCT peer_rank) FROM peer_threads WHERE process_id = own.process_id)
           AS lacks_ranks
FROM (SELECT *, EXISTS (SELECT 1 FROM main.steps WHERE process_id = process.process_id) AS has_steps
      FROM main.processes AS process) AS own;
