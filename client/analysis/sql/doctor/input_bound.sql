-- The steps that may be sampled: one is taken if its `lot` is below the share. Workers deliver in turns,
-- so the lots follow the golden ratio, which is in step with no period. The sample has about 8 steps of
-- each process or more, and 1,024 in all or fewer. A host that waits while its GPU is 90% busy loses nothing.
CREATE TEMP VIEW doctor_input_steps AS
SELECT process_id, ts, period, steady_steps.rowid * 40503 % 65536 / 65536.0 AS lot, 8.0 / count AS least_share,
       1024 / (SELECT total(count) FROM steady_totals) AS most_share
FROM steady_steps JOIN steady_totals USING (process_id)
WHERE process_id NOT IN (SELECT process_id FROM steady_gpu_time WHERE 100.0 * busy >= 90 * dur);

-- Each thread's time in each sampled step, and the name of its longest span of input.
CREATE TEMP TABLE doctor_input_times (process_id INTEGER, ts, period, thread_id INTEGER, in_spans, in_input,
                                      name_id INTEGER);

-- The processes that wait for 20% of the time and 1 ms a step, even without the longest wait, which may
-- be the start of an epoch. Only the thread that leads the steps counts, and one that does nothing but
-- load is a prefetcher.
CREATE TEMP VIEW doctor_input_waits AS
WITH by_thread AS (
    SELECT process_id, EXISTS (SELECT 1 FROM main_threads WHERE thread_id = own.thread_id) AS is_main,
           sum(in_spans) AS in_spans, sum(in_input) AS in_input, max(in_input) AS longest, ts, period, name_id
    FROM doctor_input_times AS own GROUP BY thread_id),
by_process AS (
    SELECT process_id, count(*) AS steps, sum(period) AS in_all
    FROM (SELECT DISTINCT process_id, ts, period FROM doctor_input_times) GROUP BY 1)
SELECT in_input / steps * count AS cost, ts, period, substr(names.name, 1, 120) AS span, rank, pid,
       in_input / steps AS wait_dur, in_all / steps AS step_dur, round(100.0 * in_input / in_all, 1) AS percent,
       steps AS examined_steps, count(*) OVER () AS waiting_processes
FROM (SELECT *, row_number() OVER (PARTITION BY process_id ORDER BY is_main DESC, in_spans - in_input DESC) AS place
      FROM by_thread)
JOIN by_process USING (process_id) JOIN steady_totals USING (process_id)
JOIN main.processes USING (process_id) JOIN main.names USING (name_id)
WHERE place = 1 AND (is_main OR in_input < 0.95 * in_spans) AND steps >= 3
  AND 5.0 * (in_input - longest) >= in_all - period AND in_input - longest >= 1000000 * (steps - 1);
