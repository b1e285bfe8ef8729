/* Choosing processes by their job, rank, pid and host. */
#pragma once

#include "schema/session/reader.h"

/* Each list is a JSON array, or empty for any. Zeroed memory lets all through. */
struct process_filter {
    const char *job;
    struct buffer ranks;
    struct buffer pids;
    struct buffer hosts;
};

bool process_filter_is_given(const struct process_filter *filter);

/* Adds those that match to a map of booleans. */
void process_filter_select(const struct process_filter *filter, struct reader *reader,
                           struct hash_map *processes);

void process_filter_free(struct process_filter *filter);
