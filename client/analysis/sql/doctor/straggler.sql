-- A round is a step, or without steps a collective. `behind` is how much longer the others waited in it.
CREATE TEMP VIEW doctor_rounds AS
WITH waits AS (SELECT *, (mean_wait - wait) * ranks / (ranks - 1) AS behind FROM collective_waits)
SELECT process_id, job, rank, pid, host, step, waits.ts AS ts, sum(behind) AS behind, max(behind) AS most_behind,
       name, period, sum(is_last) AS last, count(*) AS collectives, steps.ts AS step_ts
FROM waits JOIN steady_steps AS steps USING (process_id, step)
WHERE waits.ts >= steps.ts AND (waits.ts < steps.ts + period OR name GLOB 'nccl*') GROUP BY process_id, steps.ts
UNION ALL
SELECT * FROM (SELECT process_id, job, rank, pid, host, NULL, ts, behind, NULL, name,
                      ts + dur - lag(ts + dur) OVER (PARTITION BY process_id ORDER BY ts) AS period, is_last, 1, NULL
               FROM waits WHERE process_id NOT IN (SELECT process_id FROM main.steps WHERE NOT open))
WHERE period > 0;

-- A rank is late in a round if it is behind by a tenth of it, and by 2 ms. On a busy host ranks take turns
-- at being late, which is no one's fault.
CREATE TEMP VIEW doctor_stragglers AS
SELECT process_id, job, rank, pid, host, count(*) AS rounds, sum(behind >= bar) AS late, sum(behind) AS behind,
       sum(period) AS in_all, sum(last) AS last, sum(collectives) AS collectives
FROM (SELECT *, max(2000000, period / 10) AS bar FROM doctor_rounds) GROUP BY 1
HAVING late >= 4 AND 3 * late >= rounds AND late >= 5 * sum(-behind >= bar / 2)
   AND 10.0 * sum(behind) >= in_all AND sum(last) > 0;

-- The worst of each job.
CREATE TEMP VIEW doctor_worst_stragglers AS
SELECT process_id, job, behind / rounds * ifnull(count, rounds) AS cost, rank, pid, host,
       max(behind / rounds) AS delay_dur, in_all / rounds AS round_dur, rounds AS examined_rounds,
       late AS late_rounds, collectives, last AS came_last, count(*) AS late_ranks
FROM doctor_stragglers LEFT JOIN steady_totals USING (process_id) GROUP BY job ORDER BY cost DESC LIMIT 5;
