-- The processes whose abrupt end was no ordinary one. Workers leave through _exit(0), and jobs are ended
-- with SIGHUP, SIGINT, SIGPIPE and SIGTERM. A crash always counts. Idle helpers are often killed, so any
-- other failure counts only in a span, in a step, or for a process whose parent is not recorded. An end
-- of which nothing is known counts only in a span.
CREATE VIEW deaths AS
SELECT end_ts AS ts, exit_signal, exit_status, span, step, name, pid, process_id, host, rank, session
FROM (SELECT *,
             (SELECT name FROM spans WHERE process_id = ended.process_id AND open
              ORDER BY ts DESC, depth DESC) AS span,
             (SELECT step FROM main.steps WHERE process_id = ended.process_id AND open) AS step
      FROM (SELECT *, CAST(json_extract(properties, '$.exit_signal') AS INTEGER) AS exit_signal,
                   CAST(json_extract(properties, '$.exit_status') AS INTEGER) AS exit_status
            FROM processes WHERE end_reason = 'abrupt' AND json_valid(properties)) AS ended
      WHERE exit_status IS NOT 0 AND ifnull(exit_signal, 0) NOT IN (1, 2, 13, 15)) AS failed
WHERE span IS NOT NULL OR exit_signal IN (4, 5, 6, 7, 8, 11, 31)
   OR (ifnull(exit_signal, exit_status) IS NOT NULL
       AND (step IS NOT NULL OR host || ' ' || ppid NOT IN
            (SELECT host || ' ' || pid FROM main.processes WHERE host || pid IS NOT NULL)));
