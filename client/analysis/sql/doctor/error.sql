-- Messages that differ only in their digits have one cause. A group is shown by its earliest fatal error,
-- or else by its earliest. Fatal ones of different jobs are kept apart, and the latest job's come first.
CREATE TEMP VIEW doctor_errors AS
SELECT process_id, processes, is_cause, thread_id, span_id, is_fatal, is_fatal AND died_ts NOTNULL AS has_died,
       count(*) OVER () AS causes, message AS whole_message, json_extract(args, '$.traceback') AS whole_traceback,
       substr(message, 1, 2000) AS message, count, ts,
       json_extract(args, '$.exception') AS exception,
       substr(json_extract(args, '$.traceback'), -2000) AS traceback,
       iif(is_fatal, exit_signal, NULL) AS exit_signal, iif(is_fatal, exit_status, NULL) AS exit_status
FROM (SELECT *, count(*) AS count, count(DISTINCT process_id) AS processes, min(ts - is_fatal * 4000000000000000000)
      FROM (SELECT process_id, thread_id, span_id, message, error.ts, args, exit_signal, exit_status, is_cause,
                   died_ts, ifnull(error.ts >= error_ts, 0) AS is_fatal, failed.*
            FROM errors AS error LEFT JOIN failures USING (process_id)
            LEFT JOIN process_jobs AS job USING (process_id)
            LEFT JOIN (SELECT DISTINCT job_key, job_ts FROM failures) AS failed ON failed.job_key = job.job_key
            WHERE kind = 'error')
      GROUP BY job_key, replace(replace(replace(replace(replace(replace(replace(replace(replace(replace(
          substr(message, 1, 120), 0, ''), 1, ''), 2, ''), 3, ''), 4, ''), 5, ''), 6, ''), 7, ''), 8, ''), 9, ''))
ORDER BY is_fatal DESC, job_ts DESC, is_cause DESC, ts;

-- The deaths that no error explains. Those of a job that ended alike are shown by the one that took the
-- others with it.
CREATE TEMP VIEW doctor_deaths AS
SELECT process_id, processes, is_cause, span, ts, exit_signal, exit_status, count(*) OVER () AS distinct_deaths
FROM (SELECT *, count(*) AS processes, min(ts - is_cause * 4000000000000000000) FROM failures
      WHERE error_ts ISNULL GROUP BY job_key, exit_signal, exit_status)
ORDER BY job_ts DESC, is_cause DESC, ts;

-- A cause may lie outside the window.
CREATE TEMP VIEW doctor_all_spans AS SELECT * FROM spans(-9223372036854775807, 9223372036854775807);

CREATE TEMP VIEW doctor_span_errors AS
SELECT *, (SELECT message FROM main.errors WHERE ts BETWEEN span.ts AND span.ts + span.dur AND span_id = span.id) AS message
FROM doctor_all_spans AS span;

-- The processes without steps that serve those of their parent.
CREATE TEMP VIEW doctor_workers AS
SELECT own.process_id, own.parent_id AS stepper_id
FROM process_jobs AS own JOIN process_jobs AS parent ON parent.process_id = own.parent_id
WHERE NOT own.has_steps AND parent.has_steps;
