-- A rank's helpers inherit its number, so only processes with the same `program` are compared.
CREATE TEMP VIEW doctor_programs AS
SELECT process_id, host, start_ts, ifnull(end_ts, 9223372036854775807) AS end_ts, rank, job, session,
       json_array(job, attempt, replace(executable, rtrim(executable, replace(executable, '/', '')), '')) AS program,
       json_array(host, ppid) AS parent
FROM processes ORDER BY start_ts;

-- A row for each pair of files, however many processes have it.
CREATE TEMP TABLE doctor_library_problems (problem, cause, path, build_id, other_path, other_build_id, needed_by,
    ts, process_id, other_process_id, processes, latest_id,
    UNIQUE (problem, cause, path, build_id, other_path, other_build_id));

CREATE TEMP VIEW doctor_library_conflicts AS
SELECT process_id, max(processes) AS most_processes, cause, ts,
       (SELECT rank FROM main.processes WHERE process_id = other_process_id) AS other_rank,
       problem, path, build_id, other_path, other_build_id, needed_by, count(*) AS libraries,
       (SELECT json_extract(environment, '$.LD_LIBRARY_PATH') FROM main.processes
        WHERE process_id = own.process_id AND json_valid(environment)) AS LD_LIBRARY_PATH
FROM doctor_library_problems AS own GROUP BY problem, cause ORDER BY problem = 'replaced_afterwards', 2 DESC, ts;
