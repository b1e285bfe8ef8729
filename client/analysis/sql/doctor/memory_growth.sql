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
