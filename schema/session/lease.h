/*
 * A reader lists the chunks that it needs and then reads them one at a time, so they must not be
 * compacted meanwhile. It says so with a shared lock on one byte of the folder's lock file, chosen
 * by the session's inode. Expiry waits for a reader only a little, and only if there is room.
 */
#pragma once

/* Zeroed memory is no lease. */
struct lease {
    int file_plus_one;
};

/* Waits a little for compaction to end. Without the lease, a chunk that goes is a clear error. */
void lease_take_for_reading(struct lease *lease, const char *session_path);

/* 0, or -EBUSY if anyone is reading. */
int lease_try_for_compaction(struct lease *lease, const char *session_path);

void lease_release(struct lease *lease);
