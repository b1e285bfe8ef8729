/* Joins writes that follow each other. The kernel takes a block in a fraction of the time that it
 * takes for the block's pages one by one, and syncs and reads it faster too. */
#pragma once

#include "common/buffer.h"
#include "schema/sqlite/sql.h"

#define GATHERED_BYTES (64 * KIB)

/* Zeroed memory is ready for use, once `file` and `methods` are set. */
struct gathering {
    sqlite3_file *file;
    const sqlite3_io_methods *methods;
    struct buffer bytes;
    int64_t offset;
};

/* These give SQLite's codes, which may be about an earlier write. A failure drops what waited. */
int gathering_write(struct gathering *gathering, const void *data, size_t size, int64_t offset);
int gathering_flush(struct gathering *gathering);
