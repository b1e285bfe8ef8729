/* Where a process's events come from, as the values of SQL columns. */
#pragma once

#include "schema/session/reader.h"

/* It remembers the last process. Zeroed memory is ready for use. */
struct origin {
    bool is_known;
    int64_t process_id;
    struct buffer texts; /* for its owner to free */
    struct sql_value id; /* NULL for a host */
    struct sql_value pid;
    struct sql_value host;
    struct sql_value rank;
    struct sql_value session;
};

const struct origin *origin_of(struct origin *origin, struct reader *reader, int64_t process_id);
