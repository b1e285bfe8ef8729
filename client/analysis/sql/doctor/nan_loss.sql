-- Counters that are named like a loss or a gradient's norm. The best loss so far begins as infinite, and a
-- loss's scale or weight is no loss.
CREATE TEMP VIEW doctor_loss_names AS
SELECT name_id, name, is_norm
FROM (SELECT name_id, name, lower(name) AS low, lower(name) GLOB '*grad*norm*' AS is_norm
      FROM main.names WHERE name LIKE '%loss%' OR name LIKE '%grad%norm%')
WHERE is_norm OR NOT (low GLOB '*best*' OR low GLOB '*lowest*' OR '_' || low || '_' GLOB '*[^a-z]min[^a-z]*'
                      OR low GLOB '*loss?scal*' OR low GLOB '*loss?weight*' OR low GLOB '*lossless*'
                      OR low GLOB '*gloss[a-z]*' OR low GLOB '*packet*');

-- Those of a process that have been NaN or infinite. `good_ts` is of the last finite sample, if there is one.
CREATE TEMP TABLE doctor_bad_counters (process_id, name_id, first_ts, last_ts, good_ts);

-- From when each is spoilt. Mixed precision makes a norm overflow now and then, and a dozen times in a row at
-- the start, so a norm must stay bad to the end. Trainer logs a loss of 0 if it has left every one out.
CREATE TEMP VIEW doctor_spoilt_counters AS
SELECT process_id, name, first_ts AS ts, ifnull(good_ts > last_ts, 0) AS has_recovered, is_norm
FROM doctor_bad_counters CROSS JOIN doctor_loss_names USING (name_id) WHERE NOT is_norm
UNION ALL
SELECT bad.process_id, named.name, min(ts), 0, 1
FROM doctor_bad_counters AS bad CROSS JOIN doctor_loss_names AS named USING (name_id)
CROSS JOIN counters ON counters.process_id = bad.process_id AND counters.name = named.name
                   AND ts > ifnull(good_ts, 0)
WHERE is_norm AND last_ts > ifnull(good_ts, 0) AND (value ISNULL OR abs(value) > 1.7e308)
GROUP BY 1, 2
HAVING count(*) >= iif(good_ts ISNULL, 25, 5)
    OR (SELECT value = 0 FROM counters AS loss WHERE loss.process_id = bad.process_id AND loss.name = 'loss'
        AND loss.ts BETWEEN last_ts - 1000000000 AND last_ts + 1000000 ORDER BY loss.ts DESC);

-- The first of each job. Gradients spread it to the other ranks.
CREATE TEMP VIEW doctor_first_nans AS
WITH spoilt AS MATERIALIZED (SELECT * FROM doctor_spoilt_counters)
SELECT process_id, count(DISTINCT process_id) AS processes, name, min(ts) AS ts, is_norm,
       NOT EXISTS (SELECT 1 FROM spoilt AS other WHERE other.process_id = spoilt.process_id
                   AND NOT other.has_recovered) AS has_recovered
FROM spoilt CROSS JOIN process_jobs USING (process_id) GROUP BY job_key ORDER BY 4;
