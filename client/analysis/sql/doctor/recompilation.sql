-- Each compilation of a function after its first. `test` is its reason without the quoted source, `guard` that
-- without the values, and `change` what the guard watches. A function that is new each time has no reason.
CREATE TEMP VIEW doctor_recompilations AS
SELECT *, CASE
           WHEN reason ISNULL THEN 'new_function'
           WHEN test GLOB '*GLOBAL_STATE*' OR test GLOB '*.training*' OR test GLOB '*requires_grad*'
             OR test GLOB '*dispatch key*' THEN 'mode'
           WHEN test GLOB '*size mismatch*' OR test GLOB '*stride mismatch*' OR test GLOB '*rank mismatch*'
             OR test GLOB '*.size()*' THEN 'shape'
           WHEN test GLOB 'len(*' THEN 'length'
           WHEN test GLOB '*___check_obj_id*' OR test GLOB '*___check_type_id*' OR test GLOB '*BACKEND_MATCH*'
             OR test GLOB '*__code__*' OR test GLOB '*deallocated*' THEN 'object'
           WHEN test GLOB '* == [-0-9]*' THEN 'number'
           ELSE 'other' END AS change,
       substr(test, 1, min(instr(test || '. expected', '. expected'), instr(test || ' == ', ' == '),
                             instr(test || ', ', ', ')) - 1) AS guard
FROM (SELECT process_id, ts, dur, ifnull(step, -ts) AS occasion, args ->> 'compiled' AS compiled,
             args ->> 'function' AS function, args ->> 'file' AS file, args ->> 'line' AS line,
             args ->> 'reason' AS reason, args ->> 'limit' AS recompile_limit, args ->> 'backward' NOTNULL AS is_backward,
             substr(args ->> 'reason', 1, instr((args ->> 'reason') || ' # ', ' # ') - 1) AS test
      FROM spans WHERE name = 'compilation' AND category = 'phase' AND args ->> 'count' > 1);

-- The functions that are compiled again and again, each with its commonest reason. Dynamic shapes settle
-- after one recompilation for each dimension, and a mode after one. Layers that share their code are all
-- compiled in one step, which counts once.
CREATE TEMP VIEW doctor_recompiled_functions AS
WITH guards AS (
    SELECT process_id, compiled, function, file, line, change, reason, min(ts) AS first_ts, sum(dur) AS dur,
           sum(NOT is_backward) AS count, count(recompile_limit) AS limits,
           count(DISTINCT iif(is_backward OR change = 'mode', NULL, occasion)) AS occasions
    FROM doctor_recompilations GROUP BY process_id, compiled, function, file, line, change, guard),
ranked AS (
    SELECT *, row_number() OVER (own ORDER BY occasions DESC, count DESC, first_ts) AS place,
           sum(count) OVER own AS recompilations, sum(dur) OVER own AS recompiling_dur,
           sum(limits) OVER own > 0 AS hit_limit, sum(occasions) OVER own AS all_occasions
    FROM guards WINDOW own AS (PARTITION BY process_id, compiled, function, file, line))
SELECT * FROM ranked WHERE place = 1 AND (hit_limit OR occasions >= 3 OR all_occasions >= 5);

-- For each job, the costliest function of the process that loses most time.
CREATE TEMP VIEW doctor_recompiling_jobs AS
WITH costs AS MATERIALIZED (
    SELECT *, max(recompiling_dur) AS longest, sum(recompiling_dur) AS cost, sum(hit_limit) AS limited,
           count(*) AS functions
    FROM doctor_recompiled_functions GROUP BY process_id),
judged AS (
    SELECT costs.*, min(ifnull(end_ts, last_ts), window_end) - max(start_ts, window_start) AS life
    FROM costs CROSS JOIN main.processes USING (process_id) CROSS JOIN time_window)
SELECT process_id, count(*) AS processes, max(cost) AS cost, life, function, file, line, compiled, recompilations,
       recompiling_dur, change, reason, hit_limit, first_ts, functions
FROM judged CROSS JOIN process_jobs USING (process_id)
WHERE limited OR cost * 50 >= life GROUP BY job_key ORDER BY 3 DESC;
