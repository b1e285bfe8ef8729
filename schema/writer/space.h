/*
 * A session's room on disk. Its budget and a tenth are split between the file, which SQLite holds
 * to a number of pages, and the write-ahead log, which no transaction is let into unless it fits.
 */
#pragma once

#include "schema/writer/writer.h"

#define PAGE_BYTES ((int64_t)4096)
#define FRAME_BYTES (PAGE_BYTES + 24) /* a page in the log */

/* When room is short, an outline may keep one part in so many. */
#define OUTLINE_FRACTION 4

/* All in bytes. */
struct space {
    int64_t budget; /* in force; 0 for none */
    int64_t file_limit;
    int64_t log_limit;
    int64_t reserve;       /* of the file, kept free for the next commits */
    int64_t outline_share; /* of the file, which the outline may keep when room is short */
    size_t step_bytes;     /* what one step of maintenance takes on */
    int64_t room;          /* in the file, when it was last measured */
    int64_t log_bytes;
    int64_t expected_bytes; /* of the open transaction */
    int64_t largest_batch_bytes;
    int64_t last_commit_bytes; /* what it took of the log */
    bool is_log_held;          /* by a reader, so that it cannot start over */
    bool is_short;             /* see writer_set_short_of_space */
    struct spare_disk disk;
};

struct file_use {
    int64_t size;
    int64_t used;
};

enum commit_kind {
    COMMIT_USUAL,
    COMMIT_ESSENTIAL, /* it only puts a loss or the session's end on record */
};

void space_set_budget(struct writer *writer, int64_t budget);
struct file_use space_measure(struct writer *writer);
void space_shrink(struct writer *writer, int64_t bytes);
void space_begin(struct writer *writer);

/* -EDEADLK if a held log has no room even on the disk, and -EDQUOT if the commit is too large. */
void space_commit(struct writer *writer, enum commit_kind kind);

void space_note_commit(struct writer *writer, int64_t log_bytes);
void space_tend_log(struct writer *writer);
void space_empty_log(struct writer *writer);
int64_t space_expected_for(const Profd__Batch *batch);
void space_expect(struct writer *writer, const Profd__Batch *batch);

/* How many rows a step of maintenance may change. Each can be on a page of its own. */
static inline int64_t space_row_limit(const struct space *space)
{
    return (int64_t)space->step_bytes / 1024;
}
