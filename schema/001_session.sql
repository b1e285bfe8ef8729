-- Format version 1 of a session file. docs/sql.md describes the columns.
--
-- A released file is never edited: a later version is a new file that alters these tables.
-- Each `ts` is nanoseconds since the Unix epoch, and each `dur` is nanoseconds.

PRAGMA application_id = 1886545508; -- "prfd"
PRAGMA user_version = 1;

CREATE TABLE meta (
    key TEXT PRIMARY KEY,
    value
) WITHOUT ROWID;

-- What the wall clock showed at `ts`. A row is added whenever the two have drifted apart.
CREATE TABLE wall_clock (
    ts INTEGER PRIMARY KEY,
    wall_ts INTEGER NOT NULL
);

CREATE TABLE processes (
    process_id INTEGER PRIMARY KEY AUTOINCREMENT,
    pid INTEGER,
    ppid INTEGER,
    own_pid INTEGER,
    uid INTEGER,
    user TEXT,
    name TEXT NOT NULL,
    executable TEXT,
    command TEXT,
    argv TEXT,
    host TEXT,
    job TEXT,
    rank INTEGER,
    local_rank INTEGER,
    world_size INTEGER,
    attempt INTEGER,
    environment TEXT,
    start_ts INTEGER NOT NULL,
    last_ts INTEGER NOT NULL,
    end_ts INTEGER,
    end_reason TEXT,
    identity TEXT UNIQUE,
    used_ts INTEGER, -- nothing later refers to it; NULL while the session follows it
    properties TEXT NOT NULL DEFAULT '{}'
);

CREATE INDEX processes_by_use ON processes (used_ts);

CREATE TABLE threads (
    thread_id INTEGER PRIMARY KEY AUTOINCREMENT,
    process_id INTEGER NOT NULL REFERENCES processes,
    pid INTEGER,
    tid INTEGER,
    name TEXT NOT NULL,
    start_ts INTEGER NOT NULL,
    end_ts INTEGER,
    source_id INTEGER REFERENCES sources,
    serial INTEGER,
    used_ts INTEGER NOT NULL DEFAULT 0, -- these two are as in `names`
    outline INTEGER NOT NULL DEFAULT 0
);

CREATE INDEX threads_by_tid ON threads (process_id, tid);
CREATE INDEX threads_by_use ON threads (outline, max(end_ts, used_ts));

-- A table without a rowid lists its key first, or SQLite 3.40's integrity_check sees false faults.
CREATE TABLE modules (
    process_id INTEGER NOT NULL REFERENCES processes,
    address INTEGER NOT NULL,
    path TEXT NOT NULL,
    build_id TEXT NOT NULL,
    size INTEGER NOT NULL,
    ts INTEGER NOT NULL,
    pid INTEGER,
    PRIMARY KEY (process_id, address, path, build_id)
) WITHOUT ROWID;

CREATE TABLE steps (
    job TEXT,
    rank INTEGER,
    pid INTEGER,
    step INTEGER NOT NULL,
    ts INTEGER NOT NULL,
    dur INTEGER NOT NULL,
    open INTEGER NOT NULL,
    args TEXT NOT NULL,
    process_id INTEGER NOT NULL REFERENCES processes,
    UNIQUE (process_id, ts)
);

CREATE INDEX steps_by_number ON steps (step);
CREATE INDEX steps_by_time ON steps (ts);

CREATE TABLE errors (
    ts INTEGER NOT NULL,
    kind TEXT NOT NULL,
    message TEXT NOT NULL,
    pid INTEGER,
    tid INTEGER,
    span_id INTEGER,
    args TEXT NOT NULL,
    process_id INTEGER NOT NULL REFERENCES processes,
    thread_id INTEGER REFERENCES threads
);

CREATE INDEX errors_by_time ON errors (ts);

CREATE TABLE losses (
    ts INTEGER NOT NULL,
    dur INTEGER NOT NULL,
    pid INTEGER,
    events INTEGER,
    reason TEXT NOT NULL,
    process_id INTEGER REFERENCES processes
);

CREATE INDEX losses_by_time ON losses (ts);

CREATE TABLE gpus (
    gpu_id INTEGER PRIMARY KEY AUTOINCREMENT,
    uuid TEXT UNIQUE,
    name TEXT,
    number INTEGER, -- the host's; failing that, the first process's to use it
    memory INTEGER,
    multiprocessors INTEGER,
    capability TEXT,
    is_sampled INTEGER NOT NULL DEFAULT 0 -- 1 if `number` is the host's
);

CREATE TABLE gpu_status (
    process_id INTEGER PRIMARY KEY REFERENCES processes,
    pid INTEGER,
    state TEXT NOT NULL,
    detail TEXT,
    until_ts INTEGER NOT NULL, -- how far its GPU data reaches
    gap TEXT -- while the process runs, the reason for which what comes after that is missing
);

CREATE TABLE names (
    name_id INTEGER PRIMARY KEY AUTOINCREMENT,
    category TEXT NOT NULL,
    name TEXT NOT NULL,
    first_ts INTEGER, -- this and `used_ts` are set only in a rolling session
    used_ts INTEGER,  -- no chunk that has the name ends later
    outline INTEGER NOT NULL DEFAULT 0, -- 1 if the outline refers to it
    UNIQUE (name, category)
);

CREATE INDEX names_by_use ON names (outline, used_ts) WHERE used_ts IS NOT NULL;

-- Spans by the minute in which they started.
CREATE TABLE name_stats (
    bucket_ts INTEGER NOT NULL,
    name_id INTEGER NOT NULL REFERENCES names,
    process_id INTEGER NOT NULL REFERENCES processes,
    count INTEGER NOT NULL,
    total INTEGER NOT NULL,
    self INTEGER NOT NULL,
    min INTEGER NOT NULL,
    max INTEGER NOT NULL,
    histogram BLOB, -- see histogram.h; it lacks the spans whose sums waited while a writer started over
    PRIMARY KEY (bucket_ts, name_id, process_id)
) WITHOUT ROWID;

-- A running process's latest sums wait here for some seconds, because one row is far quicker to write
-- than one for each name. `sums` has seven decimal numbers for each, all padded to `width`. It is not
-- JSON, whose functions SQLite 3.40 does not allow in the view of a file that it does not trust.
CREATE TABLE waiting_stats (
    process_id INTEGER PRIMARY KEY REFERENCES processes,
    width INTEGER NOT NULL,
    sums BLOB NOT NULL
);

CREATE VIEW waiting_name_stats AS
WITH RECURSIVE places (process_id, at, step, size) AS (
    SELECT process_id, 1, 7 * width, length(sums) FROM waiting_stats WHERE width > 0
    UNION ALL
    SELECT process_id, at + step, step, size FROM places WHERE at + step < size
)
SELECT CAST(substr(sums, at, width) AS INTEGER) * 60000000000 AS bucket_ts,
       CAST(substr(sums, at + width, width) AS INTEGER) AS name_id,
       process_id,
       CAST(substr(sums, at + 2 * width, width) AS INTEGER) AS count,
       CAST(substr(sums, at + 3 * width, width) AS INTEGER) AS total,
       CAST(substr(sums, at + 4 * width, width) AS INTEGER) AS self,
       CAST(substr(sums, at + 5 * width, width) AS INTEGER) AS min,
       CAST(substr(sums, at + 6 * width, width) AS INTEGER) AS max
FROM places JOIN waiting_stats USING (process_id);

-- A plain sum that overflows would fail the whole query; these are exact, or else become real.
CREATE VIEW op_stats AS
SELECT name, category, sum(count) AS count,
       CAST(total(total / 1000000) AS INTEGER) * 1000000 + sum(total % 1000000) AS total,
       CAST(total(self / 1000000) AS INTEGER) * 1000000 + sum(self % 1000000) AS self,
       min(min) AS min, max(max) AS max
FROM (SELECT bucket_ts, name_id, process_id, count, total, self, min, max FROM name_stats
      UNION ALL SELECT * FROM waiting_name_stats)
JOIN names USING (name_id)
GROUP BY name_id;

-- The tables from here to `readme` are storage, for profd's own use.

-- One stream of batches. Its last sequence number commits with the batch, so a resend is harmless.
CREATE TABLE sources (
    source_id INTEGER PRIMARY KEY AUTOINCREMENT,
    stream_id BLOB NOT NULL UNIQUE,
    process_id INTEGER NOT NULL REFERENCES processes,
    last_sequence INTEGER NOT NULL,
    until_ts INTEGER NOT NULL, -- all of its threads' events before this have come
    ended INTEGER NOT NULL
);

CREATE INDEX running_sources ON sources (process_id) WHERE NOT ended;

-- Events in bulk; see chunk_codec.h. A chunk never changes, and holds one process's events, or
-- for spans one thread's. Chunks may overlap in time.
CREATE TABLE chunks (
    chunk_id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind INTEGER NOT NULL,
    process_id INTEGER NOT NULL, -- 0 for the host's counters
    thread_id INTEGER NOT NULL, -- 0 for a process's chunk; for GPU work, its lane (see event.h)
    first_ts INTEGER NOT NULL,
    last_ts INTEGER NOT NULL,   -- the latest end
    reach INTEGER NOT NULL,     -- last_ts - first_ts is less than 4 to this power
    first_id INTEGER NOT NULL,  -- bounds of the spans' ids
    last_id INTEGER NOT NULL,
    events INTEGER NOT NULL,
    outline INTEGER NOT NULL,     -- 1 for what is kept after its time's detail has expired
    has_outline INTEGER NOT NULL, -- 1 if any of its events would be
    loose INTEGER NOT NULL,       -- 1 if it is small, and may yet be merged with others
    name_ids BLOB NOT NULL,
    data BLOB NOT NULL
);

-- With `reach` fixed, the chunks that overlap a window start in a bounded range before it.
CREATE INDEX chunks_by_time ON chunks (kind, reach, first_ts);
CREATE INDEX chunks_by_span_id ON chunks (last_id, first_id) WHERE last_id > 0;
CREATE INDEX chunks_by_end ON chunks (outline, last_ts);
CREATE INDEX loose_chunks ON chunks (process_id, thread_id, kind, outline, last_ts) WHERE loose;

-- Spans and async spans that are still running. They reach their process's `last_ts`.
CREATE TABLE open_chunks (
    process_id INTEGER NOT NULL REFERENCES processes,
    thread_id INTEGER NOT NULL,
    kind INTEGER NOT NULL,
    first_ts INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (process_id, thread_id, kind)
) WITHOUT ROWID;

-- Each counter's last sample in each chunk, which gives its value at any time without a scan.
CREATE TABLE counter_marks (
    process_id INTEGER NOT NULL,
    name_id INTEGER NOT NULL REFERENCES names,
    ts INTEGER NOT NULL,
    value REAL,
    PRIMARY KEY (process_id, name_id, ts)
) WITHOUT ROWID;

-- Each counter's last sample from before what the file holds.
CREATE TABLE counter_openings (
    name_id INTEGER NOT NULL REFERENCES names,
    process_id INTEGER NOT NULL,
    ts INTEGER NOT NULL,
    value REAL,
    PRIMARY KEY (name_id, process_id)
) WITHOUT ROWID;

-- The blocks that a running process had at `ts`, as chunks of allocations. A writer that starts
-- over replays only what came later, so that earlier chunks may be merged or expire.
CREATE TABLE live_blocks (
    process_id INTEGER NOT NULL REFERENCES processes,
    ts INTEGER NOT NULL,
    data BLOB NOT NULL
);

CREATE INDEX live_blocks_by_process ON live_blocks (process_id);

-- The outline, in the stretches by which it expires. Each starts where the one before ends.
CREATE TABLE outline_parts (
    to_ts INTEGER PRIMARY KEY,
    events INTEGER NOT NULL, -- of its detail, which are gone
    bytes INTEGER NOT NULL   -- roughly what it takes
);

CREATE TABLE readme (
    topic TEXT NOT NULL,
    text TEXT NOT NULL
);

INSERT INTO readme VALUES
    ('what', 'A profd session. Times (ts) are nanoseconds since 1970; durations (dur) are nanoseconds.'),
    ('plain tables', 'op_stats, steps, processes, threads, modules, errors, losses, gpus, gpu_status and meta work in any SQLite.'),
    ('event tables', 'spans, instants, counters, async_spans, flows, allocations, thread_births, kernels, gpu_work and gpu_calls are compressed. Reach them in one of three ways.'),
    ('analyses', 'step_times, step_ops, gpu_time, gpu_steps, gpu_gaps, collectives, collective_waits, thread_churn, bad_frees, deaths and sessions are computed, and reached in the same ways.'),
    ('way 1', 'profctl query -s THIS_FILE "SELECT name, dur FROM spans LIMIT 10"'),
    ('way 2', 'profctl shell THIS_FILE, or in any sqlite3: .load PREFIX/lib/profd/profd'),
    ('way 3', 'profctl export THIS_FILE --format sqlite -o plain.db, for tools that load no extension');
