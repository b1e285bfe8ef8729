-- When each process's warm-up ends. Its first steps compile, tune and fill caches, so a tenth of those
-- that have ended count as warm-up: at least one and at most twenty, unless that would leave none. They
-- are the first of the recording, and not of the window.
CREATE VIEW warm_ups AS
SELECT process_id,
       (SELECT ts FROM (SELECT ts, row_number() OVER (ORDER BY ts) AS place FROM
            (SELECT ts FROM main.steps WHERE process_id = counted.process_id ORDER BY ts LIMIT 21))
        WHERE place = 1 + min(max(count / 10, 1), count - 1)) AS steady_ts
FROM (SELECT process_id, (SELECT count(*) FROM (SELECT 1 FROM main.steps
                          WHERE process_id = own.process_id AND NOT open LIMIT 200)) AS count
      FROM main.processes AS own GROUP BY 1) AS counted
WHERE count > 0
-- Grouping keeps SQLite from working a process's out again for each of its steps.
GROUP BY 1;

-- The steps that have ended.
CREATE VIEW step_times AS
SELECT steps.*, steps.ts < steady_ts AS warmup FROM warm_ups CROSS JOIN steps USING (process_id) WHERE NOT open;
