-- The steps that have ended. A process's first ones compile, tune and fill caches, so a tenth of them
-- count as warm-up: at least one and at most twenty, unless that would leave none. They are the first of
-- the recording, and not of the window.
CREATE VIEW step_times AS
SELECT steps.*, steps.ts < steady_ts AS warmup
FROM (SELECT process_id,
             (SELECT ts FROM (SELECT ts, row_number() OVER (ORDER BY ts) AS place FROM
                  (SELECT ts FROM main.steps WHERE process_id = counted.process_id ORDER BY ts LIMIT 21))
              WHERE place = 1 + min(max(count / 10, 1), 20, count - 1)) AS steady_ts
      FROM (SELECT process_id, count(*) AS count FROM main.steps WHERE NOT open GROUP BY 1) AS counted
      GROUP BY 1) AS warm
CROSS JOIN steps USING (process_id)
WHERE NOT open;
