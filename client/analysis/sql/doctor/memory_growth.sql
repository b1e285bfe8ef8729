-- Each process's steps after warm-up, cut into 8 parts.
CREATE TEMP VIEW doctor_step_parts AS
SELECT process_id, part, min(ts) AS from_ts, max(ts + dur) AS to_ts, count(*) AS steps
FROM (SELECT process_id, ts, dur, ntile(8) OVER (PARTITION BY process_id ORDER BY ts) - 1 AS part
      FROM time_window CROSS JOIN step_times WHERE NOT warmup AND ts >= window_start AND ts + dur <= window_end)
GROUP BY 1, 2 ORDER BY 1, 2;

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
