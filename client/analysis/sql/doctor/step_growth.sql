-- A step, and the usual one that it is compared with. If either is thinned, their phases stand in for spans.
CREATE TEMP TABLE doctor_compared_steps (is_usual INTEGER PRIMARY KEY, process_id INTEGER, ts INTEGER, is_thinned);

-- The spans whose own time in the one exceeds that in the other. The first is the one that grew most on
-- the thread that leads the step: the process's first, if that has spans in it, and else the one with the
-- most time in spans. PyTorch's own span for the step has a new name each time.
CREATE TEMP VIEW doctor_step_growth AS
WITH compared AS (SELECT * FROM doctor_compared_steps CROSS JOIN main.steps USING (process_id, ts)),
ops AS (
    SELECT is_usual, name, tid, thread_id, self
    FROM compared CROSS JOIN step_ops(ts, ts + compared.dur + 1) USING (process_id, step)
    WHERE NOT is_thinned AND step_ts = ts AND name NOT GLOB 'ProfilerStep#*'
    UNION ALL
    SELECT is_usual, ifnull(span, phase), tid, thread_id, own.dur
    FROM compared CROSS JOIN step_phases(ts, ts + compared.dur + 1) AS own USING (process_id, step)
    WHERE is_thinned AND step_ts = ts),
inside AS (
    SELECT is_usual, name, tid, self,
           dense_rank() OVER (PARTITION BY is_usual ORDER BY is_main DESC, of_thread DESC, thread_id) = 1 AS leads
    FROM (SELECT is_usual, name, tid, thread_id, self, sum(self) OVER (PARTITION BY is_usual, thread_id) AS of_thread,
                 EXISTS (SELECT 1 FROM main_threads WHERE thread_id = op.thread_id) AS is_main
          FROM ops AS op)),
sums AS (
    SELECT substr(name, 1, 120) AS span, leads, max(iif(is_usual, NULL, tid)) AS tid,
           sum(self * (NOT is_usual)) AS self_dur, sum(self * is_usual) AS usual_dur
    FROM (SELECT * FROM inside UNION ALL
          SELECT is_usual, '(outside any span)', NULL, max(0, dur - (SELECT ifnull(sum(self), 0) FROM inside
                                                                     WHERE leads AND is_usual = own.is_usual)), 1
          FROM compared AS own)
    GROUP BY name, leads)
SELECT span, tid, self_dur - usual_dur AS more_dur, self_dur, usual_dur
FROM (SELECT *, leads AND self_dur - usual_dur = max(self_dur - usual_dur) OVER (PARTITION BY leads) AS is_cause,
             max(self_dur - usual_dur) OVER () AS most FROM sums)
WHERE more_dur > most / 50 ORDER BY is_cause DESC, more_dur DESC LIMIT 5;
