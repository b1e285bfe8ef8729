-- What each process ran with: Python, PyTorch, CUDA, packages and the driver, as far as they are known.
CREATE VIEW process_versions AS
SELECT process_id, key AS name, value AS version
FROM processes, json_each(iif(json_valid(properties), properties, '{}'))
WHERE key NOT GLOB 'missing_*' AND key NOT GLOB 'exit_*';

-- `processes`, with how each ended in a word or two. `ended` is NULL while it runs.
CREATE VIEW process_endings AS
SELECT *, coalesce(iif(json_valid(properties), 'signal ' || json_extract(properties, '$.exit_signal'), NULL),
                   iif(json_valid(properties), 'exit ' || json_extract(properties, '$.exit_status'), NULL),
                   iif(end_reason = 'abrupt', 'unknown', end_reason)) AS ended
FROM processes;

-- The GPUs of each process's host, with a row for each model. An imported GPU has no uuid, and is its session's.
CREATE VIEW process_gpus AS
WITH models AS (SELECT session, iif(uuid NOTNULL, host, NULL) AS host,
                       count(*) || ' x ' || coalesce(name, 'GPU') ||
                       coalesce(', ' || CAST(round(max(memory) / 1073741824.0) AS INTEGER) || ' GiB', '') AS model
                FROM gpus GROUP BY 1, 2, name)
SELECT process_id, model FROM models JOIN processes USING (session)
UNION SELECT process_id, model FROM models JOIN processes USING (host);

-- Whether the GPU work of each process that loaded CUDA was collected, and if not, why. Chunks of kind 8 hold it.
CREATE VIEW gpu_collection AS
SELECT process_id, iif(state IN ('collecting', 'finished') OR detail IS NULL,
                       'collected' || coalesce(', but ' || detail, ''), 'not collected: ' || detail) AS outcome
FROM (SELECT process_id, state, CASE
          WHEN state IS NULL THEN 'CUDA was loaded, but the collector was not; launch with `profctl run` or `profctl env`'
          WHEN state = 'off' THEN 'PROFD_GPU is off'
          WHEN state = 'idle' AND NOT EXISTS (SELECT 1 FROM main.chunks WHERE kind = 8) THEN 'no session asked for it'
          ELSE detail END AS detail
      FROM processes LEFT JOIN main.gpu_status USING (process_id)
      WHERE state IS NOT NULL OR EXISTS (SELECT 1 FROM main.modules WHERE modules.process_id = processes.process_id
                                         AND path LIKE '%/libcuda.so%'));
