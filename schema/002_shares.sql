-- Format version 2: each job has a share of a rolling session's budget, and expires on its own.
-- History is a stage between detail and outline.
-- All of this is storage, for the writer's own use.

PRAGMA user_version = 2;

-- A user's job, or a process without one. Share 0 has the host's counters. Its times are like the
-- session's own in `meta`, and count only where they are later.
CREATE TABLE shares (
    share_id INTEGER PRIMARY KEY,
    uid INTEGER NOT NULL,
    job TEXT,
    first_ts INTEGER NOT NULL,
    detail_ts INTEGER NOT NULL,
    history_ts INTEGER NOT NULL,
    outline_ts INTEGER NOT NULL,
    cleared_ts INTEGER NOT NULL, -- the rows from here to `outline_ts` are yet to be removed
    detail_bytes INTEGER NOT NULL DEFAULT 0, -- in a rolling session, triggers keep these two
    lasting_bytes INTEGER NOT NULL DEFAULT 0, -- all but the detail's chunks, names and threads
    sampled_bytes INTEGER NOT NULL DEFAULT 0, -- these two parts of that are its whole stretches
    unusual_bytes INTEGER NOT NULL DEFAULT 0,
    most_detail_bytes INTEGER NOT NULL DEFAULT 0,
    least_worth INTEGER NOT NULL DEFAULT 0, -- of the sample that last made room, at `worth_ts`
    worth_ts INTEGER NOT NULL DEFAULT 0
);

CREATE INDEX shares_by_job ON shares (job, uid) WHERE job IS NOT NULL;

CREATE TABLE share_processes (
    process_id INTEGER PRIMARY KEY,
    share_id INTEGER NOT NULL REFERENCES shares,
    team_id INTEGER NOT NULL DEFAULT 0, -- it keeps the same steps as the others of its team
    settled_ts INTEGER NOT NULL DEFAULT 0, -- see `struct teammate` for these two
    judged_ts INTEGER NOT NULL DEFAULT 0
);

CREATE INDEX processes_by_share ON share_processes (share_id);
CREATE INDEX processes_by_team ON share_processes (team_id, judged_ts);

-- What history has kept of each process's time; see history.h. `chunks.outline` is 2 for what every
-- step keeps, and 2 plus `stretch_id` for the rest of a whole stretch.
CREATE TABLE stretches (
    stretch_id INTEGER PRIMARY KEY,
    process_id INTEGER NOT NULL REFERENCES processes,
    ts INTEGER NOT NULL,
    dur INTEGER NOT NULL,
    kept_for TEXT, -- NULL if it is thinned
    events INTEGER NOT NULL, -- that began in it, and are gone
    share_id INTEGER NOT NULL DEFAULT 0,
    worth INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0,
    UNIQUE (process_id, ts)
);

CREATE INDEX stretches_by_time ON stretches (ts);
CREATE INDEX stretches_by_worth ON stretches (share_id, worth, ts) WHERE kept_for NOTNULL;

-- In a rolling session, a name goes with its last row here.
CREATE TABLE name_uses (
    name_id INTEGER NOT NULL REFERENCES names,
    share_id INTEGER NOT NULL, -- -1 for a use from before the file had shares
    first_ts INTEGER NOT NULL,
    used_ts INTEGER NOT NULL, -- none of the share's chunks that has the name ends later
    outline INTEGER NOT NULL, -- 1 if the share's outline refers to it
    PRIMARY KEY (name_id, share_id)
) WITHOUT ROWID;

CREATE INDEX name_uses_by_time ON name_uses (outline, used_ts);
CREATE INDEX name_uses_by_share ON name_uses (share_id, outline, used_ts);

-- It takes the place of the last three columns of `names`.
INSERT INTO name_uses SELECT name_id, -1, first_ts, used_ts, 1 FROM names WHERE used_ts IS NOT NULL;
DROP INDEX names_by_use;

CREATE INDEX sources_by_process ON sources (process_id);
CREATE INDEX chunks_by_process ON chunks (process_id, outline, last_ts);
CREATE INDEX ended_threads ON threads (process_id, outline, max(end_ts, used_ts)) WHERE end_ts IS NOT NULL;
CREATE INDEX expiry_by_process ON losses (process_id) WHERE reason IN ('outline_only', 'expired', 'evicted', 'thinned');

UPDATE readme SET text = replace(text, 'step_ops, ', 'step_ops, step_phases, history, ') WHERE topic = 'analyses';
