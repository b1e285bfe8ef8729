/* From a window and filters, as a user gives them, to a selection. */
#pragma once

#include "client/analysis/session/window.h"
#include "schema/session/process_filter.h"

struct selection_request {
    struct window window;
    struct process_filter filter;
    char *const *categories; /* none for all */
    size_t category_count;
    int64_t least_dur;
};

void selection_request_free(struct selection_request *request);

/* The selection points to `processes`, a map of booleans, and to the request's categories. A window
 * of steps needs views_create. */
int session_select(struct session *session, const struct selection_request *request,
                   struct selection *selection, struct hash_map *processes,
                   struct notices *notices);
