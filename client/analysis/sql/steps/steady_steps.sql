-- Each step that another follows, with the time from its start to that one's.
CREATE VIEW step_periods AS
SELECT process_id, step, ts,
       (SELECT min(ts) FROM main.steps WHERE process_id = own.process_id AND ts > own.ts) - ts AS period
FROM main.steps AS own;

-- The steps that say how a job usually runs: those after warm-up that are whole within the window, and
-- have no hole but that of thinning, which leaves their times. `period` reaches to the next step, if that begins in the window.
CREATE VIEW steady_steps AS
SELECT * FROM (
    SELECT process_id, step, ts, dur,
           max(dur, ifnull((SELECT min(ts) FROM main.steps WHERE process_id = own.process_id
                            AND ts > own.ts AND ts <= window_end) - ts, 0)) AS period
    FROM time_window CROSS JOIN step_times AS own
    WHERE NOT warmup AND ts >= window_start AND ts + dur <= window_end) AS whole
WHERE NOT EXISTS (SELECT 1 FROM window_holes WHERE process_id = whole.process_id AND NOT is_of_gpu
                  AND reason <> 'thinned' AND ts < whole.ts + whole.period AND end_ts > whole.ts);

-- For each process, the sum of its steady steps. `median_ts` is the start of one of the median's length.
CREATE VIEW steady_totals AS
SELECT *, (SELECT profd_percentile(ts, 50) FROM steady_steps
           WHERE process_id = own.process_id AND dur = median) AS median_ts
FROM (SELECT process_id, count(*) AS count, total(dur) AS total, min(ts) AS from_ts, max(ts + dur) AS to_ts,
             profd_percentile(dur, 50) AS median
      FROM steady_steps GROUP BY 1) AS own;

-- For each process, its typical step, and the spread between the quartiles. Under 20 steps cannot say
-- what is typical, least of all if they were chosen for a slow one, so then the 100 on each side of the
-- window (ACCOUNT_STEPS_AROUND) count too, warm-up or not.
CREATE VIEW typical_steps AS
WITH few AS (SELECT process_id, window_start, window_end FROM steady_totals, time_window WHERE count < 20),
counted AS (
    SELECT process_id, ts, dur FROM steady_steps
    UNION ALL
    SELECT process_id, ts, dur FROM few CROSS JOIN main.steps USING (process_id) WHERE NOT open AND ts IN
        (SELECT ts FROM main.steps WHERE process_id = few.process_id AND ts < window_start ORDER BY ts DESC LIMIT 100)
    UNION ALL
    SELECT process_id, ts, dur FROM few CROSS JOIN main.steps USING (process_id) WHERE NOT open AND ts IN
        (SELECT ts FROM main.steps WHERE process_id = few.process_id AND ts >= window_end ORDER BY ts LIMIT 100))
SELECT process_id, count, median, profd_percentile(ts, 50) AS median_ts, spread
FROM counted CROSS JOIN (SELECT process_id, count(*) AS count, profd_percentile(dur, 50) AS median,
                                profd_percentile(dur, 75) - profd_percentile(dur, 25) AS spread
                         FROM counted GROUP BY 1) USING (process_id)
WHERE dur = median GROUP BY 1;

-- `gpu_time` over the steady steps, or over the window for a process without steps. `shown_ts` and
-- `shown_dur` are a stretch that is typical of it.
CREATE VIEW steady_gpu_time AS
SELECT process_id, gpu_id, device, pid, rank, host, min(ts) AS from_ts, max(ts + dur) AS to_ts,
       sum(dur) AS dur, sum(busy) AS busy, sum(idle) AS idle, sum(communication) AS communication,
       sum(exposed_communication) AS exposed, sum(kernels) AS kernels, ifnull(median_ts, min(ts)) AS shown_ts,
       ifnull(2 * median, min(sum(dur), 10000000000)) AS shown_dur
FROM gpu_steps AS part LEFT JOIN steady_totals USING (process_id)
WHERE ifnull(ts >= from_ts AND ts < to_ts,
             NOT EXISTS (SELECT 1 FROM main.steps WHERE process_id = part.process_id AND NOT open))
  AND NOT EXISTS (SELECT 1 FROM window_holes WHERE process_id = part.process_id AND reason <> 'thinned'
                  AND ts < part.ts + part.dur AND end_ts > part.ts)
  AND profd_is_typical(process_id, ts, ts + dur)
GROUP BY 1, 2;

-- The steps that took twice the typical one, or one and a half times where that is half a second more.
-- An excess of under 50 ms is what a busy host's scheduler does to any program. Together a process's
-- must cost it 2%, unless one costs a second.
CREATE VIEW slow_steps AS
SELECT process_id, ifnull(job, '') AS job, rank, pid, step, ts, dur, median, median_ts, excess, count
FROM (SELECT process_id, step, ts, dur, median, median_ts, count, dur - median AS excess,
             sum(dur - median) OVER own AS all_excess, max(dur - median) OVER own AS most_excess
      FROM steady_steps JOIN typical_steps USING (process_id)
      WHERE count >= 5 AND dur - median >= max(50000000, 5 * spread, min(median, max(median / 2, 500000000)))
      WINDOW own AS (PARTITION BY process_id))
CROSS JOIN (SELECT process_id, total FROM steady_totals) USING (process_id)
CROSS JOIN main.processes USING (process_id)
WHERE all_excess >= total / 50 OR most_excess >= 1000000000;
