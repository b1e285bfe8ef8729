/* The unrelated programs in a selection, whose processes must not be taken for ranks of one job.
 * All of this needs the session's SQL, enabled for that selection. Failures are left in the reader.
 */
#pragma once

#include "client/analysis/session/session.h"

struct launch {
    int64_t id;
    bool has_steps;            /* in the window */
    struct buffer command;     /* of one of its processes, without secrets */
    struct buffer description; /* with the options that choose it */
};

/* Those that step for longest come first, and those without steps last. Zeroed memory is empty. */
struct launches {
    struct launch *items;
    size_t count;
    size_t capacity;
    size_t stepping_count;
};

/* It finds none where no process has steps, a rank or a job's id, as nothing then tells them apart.
 */
void launches_find(struct launches *launches, struct reader *reader);

void launches_free(struct launches *launches);

/* Keeps the selection to the launch, with its workers and its launcher. It then points to
 * `processes`, which the caller frees. */
void launch_narrow(const struct launch *launch, struct reader *reader, struct selection *selection,
                   struct hash_map *processes);

/* The first `count`, as details of the notice before. `except` may be NULL. */
void launches_list(const struct launches *launches, size_t count, const struct launch *except,
                   struct notices *notices);

/* If several have steps, says that `what` is of them all, as in "the figures are". */
void launches_report_mixture(struct reader *reader, const char *what, struct notices *notices);
