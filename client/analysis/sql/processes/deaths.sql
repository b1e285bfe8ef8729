-- The processes whose end was a failure. This collects what a session stores of each end, and leaves the verdict
-- to profd_is_death, which is the triggers' own rule in schema/rows/process_end.c.
CREATE VIEW deaths AS
SELECT end_ts AS ts, exit_signal, exit_status, span, step, name, pid, process_id, host, rank, session
FROM (SELECT *, end_ts - start_ts AS lifetime,
             -- An open span lasts to the end, so no earlier chunk need be read.
             (SELECT name FROM spans(ended.end_ts - 1000000, ended.end_ts + 1)
              WHERE process_id = ended.process_id AND open ORDER BY ts DESC, depth DESC) AS span,
             (SELECT step FROM main.steps WHERE process_id = ended.process_id AND open) AS step,
             EXISTS (SELECT 1 FROM main.steps WHERE process_id = ended.process_id) AS has_made_step,
             EXISTS (SELECT 1 FROM main.chunks WHERE outline IN (0, 1, 2) AND last_ts BETWEEN ended.start_ts
                     AND ended.end_ts AND +kind = 1 AND process_id = ended.process_id)
             OR EXISTS (SELECT 1 FROM main.losses WHERE process_id = ended.process_id AND reason = 'thinned') AS has_made_span,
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
-- Each answer spares the lookups below it. Those of the parent and the span go through all processes.
WHERE coalesce(
    profd_is_death(end_reason, exit_signal, exit_status, lifetime),
    profd_is_death(end_reason, exit_signal, exit_status, lifetime, has_made_step, step NOTNULL, has_made_span),
    (SELECT coalesce(
         profd_is_death(end_reason, exit_signal, exit_status, lifetime, has_made_step, step NOTNULL, has_made_span,
                        parent NOTNULL, parent),
         profd_is_death(end_reason, exit_signal, exit_status, lifetime, has_made_step, step NOTNULL, has_made_span,
                        parent NOTNULL, parent, span NOTNULL))
     FROM (SELECT has_parent_succeeded AS parent)));
