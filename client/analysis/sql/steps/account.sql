-- Where the time of each launch went, as a mean over its ranks. `percent` sums to 100 for each.
CREATE VIEW account AS
SELECT launch, (SELECT job FROM main.processes WHERE process_id = launch) AS job, ranks, part, function, file, line,
       dur, 100.0 * dur / sum(dur) OVER (PARTITION BY launch) AS percent, step_dur
FROM (SELECT launch, ranks, part, function, file, line, max(dur), sum(dur) / ranks AS dur,
             sum(step_dur) / ranks AS step_dur
      FROM (SELECT *, max(place) OVER (PARTITION BY launch) AS ranks
            FROM (SELECT *, dense_rank() OVER (PARTITION BY launch ORDER BY process_id) AS place
                  FROM process_accounts))
      GROUP BY launch, part, iif(part = 'user_code', function, NULL), iif(part = 'user_code', file, NULL))
ORDER BY launch, dur DESC;
