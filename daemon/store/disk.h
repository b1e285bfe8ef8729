/*
 * The folder's budget and the floor of free space. When either is reached, `recent` shrinks; then
 * the oldest triggered sessions go; and then users' sessions lose their new events. Nothing that a
 * user made is ever removed.
 */
#pragma once

#include "daemon/store/trigger.h"

struct store;

/* All in bytes. */
struct disk_report {
    int64_t used;
    int64_t max_size;
    int64_t free;
    int64_t min_free;
    int64_t spare; /* what a new file may take, counting what can be given up for it */
};

struct triggered_session {
    char name[SESSION_NAME_MAX_SIZE + 1];
    struct trigger trigger;
    int64_t size;
    bool is_present; /* while the folder is being looked through */
};

struct disk_state {
    int64_t closed_bytes; /* of the folder's files that are not open sessions */
    int64_t next_scan;    /* on the monotonic clock */
    bool is_short_of_space;

    /* Locked, but the thread reads them without. */
    struct disk_report report;
    struct triggered_session *triggered; /* oldest first */
    size_t triggered_count;
    size_t triggered_capacity;
};

/* What the folder may still grow by, if nothing gives way. */
int64_t disk_room(const struct disk_report *disk);

void disk_scan(struct store *store);
void disk_enforce(struct store *store);
