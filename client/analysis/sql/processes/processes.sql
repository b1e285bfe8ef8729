-- Each process's first thread.
CREATE VIEW main_threads AS
SELECT thread_id, process_id, threads.start_ts FROM main.threads JOIN main.processes USING (process_id)
WHERE tid IN (processes.pid, own_pid);

-- The processes that have ended, and not in a way that is known to be good. Unlike `deaths`, that takes
-- in a Ctrl-C. An imported process has no user, and no known end.
CREATE VIEW bad_ends AS
SELECT process_id, end_ts FROM main.processes
WHERE end_ts NOTNULL AND json_valid(properties)
  AND ifnull(CAST(json_extract(properties, '$.exit_status') AS INTEGER) <> 0,
             end_reason = 'abrupt' OR end_reason = 'unknown' AND uid NOTNULL);

-- The exceptions that left a main thread. In format 1 only the form of their arguments tells.
CREATE VIEW uncaught_errors AS
SELECT process_id, ts FROM main.errors CROSS JOIN main.processes USING (process_id)
WHERE tid IS own_pid AND (args GLOB '*"uncaught":1[,}]*' OR args GLOB '{"exception":*","traceback":"  File *');

-- The stretches that each process's recording misses. A loss without a process is its whole host's, and
-- among many sessions each host is a process. One that was seen while a session did not record is another session's.
CREATE VIEW holes AS
SELECT lost.process_id, ts, ts + dur AS end_ts, reason, ifnull(is_of_gpu, 0) AS is_of_gpu
FROM (SELECT process_id, ts, dur, reason FROM main.losses WHERE process_id NOTNULL
      UNION ALL
      SELECT own.process_id, ts, dur, reason
      FROM main.losses LEFT JOIN main.processes AS owner USING (process_id) CROSS JOIN main.processes AS own
      WHERE (losses.process_id ISNULL OR owner.pid ISNULL AND owner.name = 'host' AND owner.host = own.host)
        AND NOT (reason = 'not_recorded' AND own.last_ts BETWEEN ts + 1000000000 AND ts + dur)) AS lost
LEFT JOIN loss_reasons USING (reason)
WHERE leaves_hole IS NOT 0;

-- Those of the window and the chosen processes.
CREATE VIEW window_holes AS
SELECT holes.* FROM holes, time_window
WHERE ts < window_end AND end_ts >= window_start AND +process_id IN (SELECT process_id FROM processes);
