-- For each process, the functions that make threads again and again: at least 50 that have ended, at
-- least one a second, and for at least three of their mean lives, which a pool that is made once is not.
-- Processes with few ended threads are passed over first, as naming a function reads its library.
CREATE VIEW thread_churn AS
SELECT made.*, round(births * 1e9 / max(made.last_ts - first_ts, 1), 1) AS per_second,
       process.pid, process.host, process.rank, process.session
FROM (SELECT birth.function, birth.module, min(birth.location) AS location, count(*) AS births,
             count(thread.end_ts) AS ended, CAST(avg(thread.end_ts - birth.ts) AS INTEGER) AS life_dur,
             min(birth.ts) AS first_ts, max(birth.ts) AS last_ts, birth.process_id
      FROM (SELECT process_id FROM main.threads GROUP BY 1 HAVING count(end_ts) >= 50) AS busy
      CROSS JOIN thread_births AS birth ON birth.process_id = busy.process_id
      LEFT JOIN main.threads AS thread ON thread.thread_id = birth.thread_id
      GROUP BY birth.process_id, birth.function, birth.module) AS made
CROSS JOIN processes AS process ON process.process_id = made.process_id
WHERE ended >= 50 AND made.last_ts - first_ts BETWEEN 3 * life_dur AND births * 1000000000;
