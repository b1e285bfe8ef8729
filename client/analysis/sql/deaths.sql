-- The processes whose end was a failure. This is process_end_is_failure of schema/rows/process_end.h, which
-- has the reasons, from what a session stores.
CREATE VIEW deaths AS
SELECT end_ts AS ts, exit_signal, exit_status, span, step, name, pid, process_id, host, rank, session
FROM (SELECT *,
             (SELECT name FROM spans WHERE process_id = ended.process_id AND open
              ORDER BY ts DESC, depth DESC) AS span,
             (SELECT step FROM main.steps WHERE process_id = ended.process_id AND open) AS step,
             EXISTS (SELECT 1 FROM main.steps WHERE process_id = ended.process_id) AS has_made_step,
             end_ts - start_ts < 10000000000 AND NOT EXISTS
                 (SELECT 1 FROM main.chunks WHERE outline IN (0, 1) AND last_ts BETWEEN ended.start_ts
                  AND ended.end_ts AND +kind = 1 AND process_id = ended.process_id) AS is_brief_and_spanless,
             -- NULL unless it is a worker.
             (SELECT json_extract(parent.properties, '$.exit_status') IS NOT NULL
                     AND CAST(json_extract(parent.properties, '$.exit_status') AS INTEGER) = 0
              FROM main.processes AS parent
              WHERE parent.pid = ended.ppid AND parent.host IS ended.host AND json_valid(parent.properties)
                AND parent.start_ts <= ended.end_ts AND ifnull(parent.end_ts >= ended.start_ts, 1)
                AND (ended.rank IS NULL OR parent.rank = ended.rank)) AS has_parent_succeeded
      FROM (SELECT *, CAST(json_extract(properties, '$.exit_signal') AS INTEGER) AS exit_signal,
                   CAST(json_extract(properties, '$.exit_status') AS INTEGER) AS exit_status
            FROM processes WHERE json_valid(properties) AND
                -- An imported process has no user, and no known end.
                (end_reason IN ('exit', 'abrupt') OR end_reason = 'unknown' AND uid IS NOT NULL)) AS ended)
-- Each WHEN spares the lookups below it, of which the parent's is the slowest.
WHERE CASE
    WHEN exit_status = 0 OR exit_signal IN (2, 13) THEN 0
    WHEN exit_signal IN (4, 5, 6, 7, 8, 11, 31) THEN 1
    WHEN exit_signal IN (1, 15) THEN CASE
        WHEN step IS NULL AND span IS NULL THEN 0
        WHEN has_made_step THEN has_parent_succeeded IS NOT 1
        ELSE has_parent_succeeded IS NULL END
    WHEN ifnull(exit_signal, exit_status) IS NULL AND end_reason <> 'unknown'
        THEN end_reason = 'abrupt' AND (span IS NOT NULL OR step IS NOT NULL AND has_parent_succeeded IS NULL)
    WHEN has_made_step THEN 1
    WHEN span IS NULL AND is_brief_and_spanless THEN 0
    WHEN exit_status IS NOT NULL OR exit_signal IS NOT NULL AND span IS NOT NULL THEN 1
    ELSE has_parent_succeeded IS NULL
END;
