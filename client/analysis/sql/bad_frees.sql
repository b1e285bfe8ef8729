-- Double and unknown frees. Each is in `errors` too, which tells what stretch of whose allocations to read.
CREATE VIEW bad_free_events AS
SELECT free.*
FROM (SELECT process_id, min(ts) AS first_ts, max(ts) AS last_ts FROM errors
      WHERE kind IN ('double_free', 'unknown_free') GROUP BY 1) AS stretch
CROSS JOIN allocations AS free
WHERE free.process_id = stretch.process_id AND free.ts BETWEEN first_ts AND last_ts
  AND free.kind IN ('double_free', 'unknown_free');

-- The same, with the names of the spans concerned.
CREATE VIEW bad_frees AS
SELECT ts, kind, pool, address, nullif(size, 0) AS size,
       (SELECT name FROM spans WHERE id = free.alloc_span_id) AS allocated_in,
       (SELECT name FROM spans WHERE id = free.first_free_span_id) AS first_freed_in,
       (SELECT name FROM spans WHERE id = free.span_id) AS freed_in,
       step, span_id, tid, pid, process_id, host, rank, session
FROM bad_free_events AS free;
