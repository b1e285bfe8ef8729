/* Which step a moment belongs to. A step holds its start and not its end. */
#pragma once

#include "schema/sqlite/sql.h"

struct reader;

struct stored_step {
    bool is_found;
    bool is_open; /* then `end` is only the last time at which it was known to be running */
    bool is_inferred;
    int64_t number;
    int64_t ts;
    int64_t end;
};

/* The last step that the process began at or before `ts`. */
struct stored_step step_latest(struct sql *sql, int64_t process_id, int64_t ts);

/* Whether the process had not left it before `ts`. What ends a step, as an error does, is in it. */
static inline bool step_lasts_to(struct stored_step step, int64_t ts)
{
    return step.is_found && (step.is_open || step.end >= ts);
}

/* For many events in a row. It remembers the last step that it found. Start it zeroed. */
struct step_finder {
    int64_t process_id;
    int64_t from;
    int64_t to;
    int64_t number;
    bool is_step;
};

/* Whether the process was in a step at `ts`; if so the finder has its number. */
bool reader_find_step(struct reader *reader, struct step_finder *finder, int64_t process_id,
                      int64_t ts);
