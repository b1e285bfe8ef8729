-- Bad frees between the same spans have one cause. Each takes three looks for a span, so only the first
-- 20,000 are examined.
CREATE TEMP VIEW doctor_bad_frees AS
SELECT process_id, count(DISTINCT process_id) AS processes,
       (SELECT count(*) > 20000 FROM errors WHERE kind IN ('double_free', 'unknown_free')) AS is_partial,
       kind, count(*) AS count, pool, printf('0x%x', address) AS address, min(ts) AS first_ts,
       allocated_in, first_freed_in, freed_in, nullif(size, 0) AS block_bytes, step
FROM (SELECT *, (SELECT name FROM doctor_all_spans WHERE id = free.alloc_span_id) AS allocated_in,
             (SELECT name FROM doctor_all_spans WHERE id = free.first_free_span_id) AS first_freed_in,
             (SELECT name FROM doctor_all_spans WHERE id = free.span_id) AS freed_in
      FROM bad_free_events AS free LIMIT 20000)
GROUP BY kind, pool, allocated_in, first_freed_in, freed_in ORDER BY first_ts;

-- An outline, or an imported trace, has the errors without the allocations.
CREATE TEMP VIEW doctor_bad_free_errors AS
SELECT process_id, count(DISTINCT process_id) AS processes, 0 AS is_partial, kind, count(*) AS count, message,
       (SELECT name FROM spans WHERE id = span_id) AS freed_in, min(ts) AS first_ts
FROM errors WHERE kind IN ('double_free', 'unknown_free') GROUP BY kind;
