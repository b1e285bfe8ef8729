-- `step_times`, with the time since the process's step before ended, and how far its number is from that one's.
-- Both are NULL for the first step of the recording.
CREATE VIEW step_gaps AS
SELECT own.*, own.ts - prior.ts - prior.dur AS gap, own.step - prior.step AS stride
FROM step_times AS own
LEFT JOIN main.steps AS prior ON prior.process_id = own.process_id
     AND prior.ts = (SELECT max(ts) FROM main.steps WHERE process_id = own.process_id AND ts < own.ts);
