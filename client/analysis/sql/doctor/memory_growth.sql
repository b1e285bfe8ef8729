-- The first and the last of each process's steps that are after warm-up, and whole within the window.
CREATE TEMP VIEW doctor_step_ranges AS
SELECT own.process_id, max(steady_ts, window_start) AS from_ts, last.ts AS last_ts, last.ts + last.dur AS to_ts
FROM time_window CROSS JOIN warm_ups AS own CROSS JOIN main.steps AS last
WHERE +own.process_id IN (SELECT process_id FROM processes) AND last.rowid = (
    SELECT rowid FROM main.steps WHERE process_id = own.process_id AND ts >= max(steady_ts, window_start)
    AND ts <= window_end AND NOT open AND ts + dur <= window_end ORDER BY ts DESC);

-- The blocks that stay, by the span that allocated them.
CREATE TEMP TABLE doctor_held_blocks (span_id INTEGER PRIMARY KEY, blocks, bytes);

CREATE TEMP VIEW doctor_block_holders AS
SELECT (SELECT name FROM spans WHERE id = span_id) AS span, sum(blocks) AS blocks, CAST(total(bytes) AS INTEGER) AS bytes
FROM doctor_held_blocks GROUP BY 1 ORDER BY 3 DESC LIMIT 5;

-- The samples at which a process's resident memory rose, by the line that they count for.
CREATE TEMP TABLE doctor_growing_lines (function, file, line, samples, is_programs, UNIQUE (function, file, line));

-- The line that has a third of them, and half as many again as any line of another function.
CREATE TEMP VIEW doctor_growth_source AS
SELECT function, file, line, samples FROM doctor_growing_lines AS own
WHERE is_programs AND 3 * samples >= (SELECT sum(samples) FROM doctor_growing_lines)
  AND NOT EXISTS (SELECT 1 FROM doctor_growing_lines
                  WHERE (function, file) != (own.function, own.file) AND 3 * samples > 2 * own.samples)
ORDER BY samples DESC;
