-- The ranks of the launch that is being judged: how late each is, if it is, and its time outside exchanges.
CREATE TEMP TABLE doctor_rank_times (process_id INTEGER PRIMARY KEY, delay_dur INTEGER, work_dur INTEGER);

CREATE TEMP VIEW doctor_launch_ranks AS
SELECT rank, host, delay_dur, work_dur FROM doctor_rank_times CROSS JOIN main.processes USING (process_id);
