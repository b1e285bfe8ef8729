-- The steps whose delay the account has explained, as a phase or in a finding.
CREATE TEMP TABLE doctor_explained_steps (process_id INTEGER, ts INTEGER, PRIMARY KEY (process_id, ts));

-- A rank that is held up after a step's last collective makes the others wait in their next step. That is
-- one delay, and `episode` is the step in which it began. It is known by its time, or, since the clocks
-- of hosts may differ, by its length.
CREATE TEMP VIEW doctor_delays AS
SELECT *, iif(rank ISNULL, step, coalesce(
    (SELECT step FROM slow_steps WHERE job = own.job AND rank <> own.rank AND ts BETWEEN own.ts - own.dur AND own.ts
     AND ts + dur > own.ts + own.dur / 2 AND step - own.step NOT IN (0, 1) ORDER BY ts LIMIT 1),
    (SELECT step FROM slow_steps WHERE job = own.job AND rank NOTNULL AND step = own.step - 1
     AND abs(excess - own.excess) < excess / 10 AND NOT EXISTS
         (SELECT 1 FROM slow_steps WHERE job = own.job AND step = own.step - 1 AND process_id = own.process_id)),
    step)) AS episode
FROM slow_steps AS own;

-- The step that caused each of the 12 worst episodes. Where ranks are slow together, most were waiting.
-- The cause is on the one that waited least, and if even that one waited (`is_wait`), it is on a rank
-- whose steps do not show it.
CREATE TEMP VIEW doctor_worst_delays AS
WITH worst AS (
    SELECT job, episode, count(DISTINCT process_id) AS processes, min(ts) AS from_ts, max(ts + dur) AS to_ts,
           max(excess) AS most_excess
    FROM doctor_delays GROUP BY 1, 2 ORDER BY most_excess DESC LIMIT 12),
members AS (SELECT * FROM worst CROSS JOIN doctor_delays USING (job, episode)),
waits AS (
    SELECT job, episode, process_id, ts AS wait_ts, dur AS wait_dur
    FROM (SELECT DISTINCT job, episode, step, from_ts, to_ts FROM members WHERE processes > 1)
    CROSS JOIN collectives(from_ts, to_ts) USING (step) LIMIT -1 OFFSET 0),
culprits AS (
    SELECT *, max(excess - waited) FROM (
        SELECT members.*, total(iif(wait_ts BETWEEN ts AND ts + dur, wait_dur, 0)) AS waited
        FROM members LEFT JOIN waits USING (job, episode, process_id) GROUP BY process_id, ts)
    GROUP BY job, episode)
SELECT process_id, rank, pid, step, ts, dur, median, median_ts, excess, count, processes,
       (SELECT total(dur) FROM collectives(own.ts, own.ts + own.dur) WHERE process_id = own.process_id AND +ts >= own.ts)
       - (SELECT total(dur) FROM collectives(median_ts, median_ts + median)
          WHERE process_id = own.process_id AND +ts >= median_ts) > excess / 2 AS is_wait
FROM culprits AS own ORDER BY most_excess DESC;

-- The span that grew most in each of those.
CREATE TEMP TABLE doctor_grown_spans (process_id INTEGER, ts INTEGER, span, more);

-- Delays that fall in over three different spans have one cause, which is none of those spans, but for a
-- span that has 40% of the excess.
CREATE TEMP VIEW doctor_examined_steps AS
SELECT *, iif((SELECT count(DISTINCT span) FROM doctor_grown_spans) > 3
              AND total(excess) OVER (PARTITION BY span) < 0.4 * total(excess) OVER (), '', span) AS cause
FROM doctor_grown_spans CROSS JOIN doctor_worst_delays USING (process_id, ts);

-- The steps that were not examined are supposed to have the same causes, in proportion.
CREATE TEMP VIEW doctor_slow_causes AS
SELECT process_id, ts, median_ts, more, cause, is_wait, count(*) AS alike, max(excess),
       sum(excess) * all_excess / (SELECT total(excess) FROM doctor_worst_delays) AS cost,
       step, rank, pid, dur, median AS typical_dur, span, processes AS slow_processes, count AS steady_steps,
       all_slow AS slow_steps_of_any_cause
FROM doctor_examined_steps, (SELECT count(*) AS all_slow, total(most) AS all_excess
                             FROM (SELECT max(excess) AS most FROM doctor_delays GROUP BY job, episode))
GROUP BY cause ORDER BY cost DESC;
