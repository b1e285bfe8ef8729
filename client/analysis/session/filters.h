/* Which processes are wanted, by their job, rank, pid and host, and which categories. */
#pragma once

#include "client/analysis/session/session.h"

/* Each list is a JSON array, or empty for any. Zeroed memory lets all through. */
struct process_filter {
    const char *job;
    struct buffer ranks;
    struct buffer pids;
    struct buffer hosts;
};

bool process_filter_is_given(const struct process_filter *filter);
void process_filter_free(struct process_filter *filter);

/* Adds those that match to a map of booleans, for a selection's `processes`. */
void process_filter_select(const struct process_filter *filter, struct reader *reader,
                           struct hash_map *processes);

/* The same, but it fails if none does, with a list of those that there are. */
int process_filter_resolve(const struct process_filter *filter, struct session *session,
                           struct hash_map *processes, struct notices *notices);

/* Notes each of the selection's categories that no event has. */
void categories_check(struct session *session, const struct selection *selection,
                      struct notices *notices);
