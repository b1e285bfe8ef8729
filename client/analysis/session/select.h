/* From a window and filters, as a user gives them, to a selection. */
#pragma once

#include "client/analysis/session/window.h"

/* Each list is a JSON array, or empty for any. Zeroed memory lets all through. */
struct process_filter {
    const char *job;
    struct buffer ranks;
    struct buffer pids;
    struct buffer hosts;
};

struct selection_request {
    struct window window;
    struct process_filter filter;
    char *const *categories; /* none for all */
    size_t category_count;
    int64_t least_dur;
};

void selection_request_free(struct selection_request *request);

/* The selection points to `processes`, a map of booleans, and to the request's categories. */
int session_select(struct session *session, const struct selection_request *request,
                   struct selection *selection, struct hash_map *processes,
                   struct notices *notices);

bool process_filter_is_given(const struct process_filter *filter);

/* Adds those that match to such a map. */
void process_filter_select(const struct process_filter *filter, struct reader *reader,
                           struct hash_map *processes);
