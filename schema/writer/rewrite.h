/* Carrying on in a new file, and noticing that it is needed. */
#pragma once

#include "schema/sqlite/sql.h"
#include "schema/writer/writer.h"

enum {
    WATCHED_FILE,
    WATCHED_LOG,
    WATCHED_LOG_INDEX,
    WATCHED_COUNT,
};

struct rewrite {
    struct rewrite_status status;
    uint64_t inodes[WATCHED_COUNT];
    int64_t least_size;   /* of the file, unless a commit makes it smaller */
    int64_t next_attempt; /* on the monotonic clock */

    /* While the copy is being made. */
    struct buffer path;
    int file;
    struct sql copy;
    sqlite3_backup *backup;
};

void rewrite_watch_files(struct writer *writer);
bool truncation_is_found(struct writer *writer);

/* True if there is more to do. */
bool rewrite_if_needed(struct writer *writer, int64_t patience);

/* Fails if what is stored would go with the writer. */
int rewrite_before_leaving(struct writer *writer, struct failure *failure);

/* Drops a copy that is under way. */
void rewrite_end(struct writer *writer);
