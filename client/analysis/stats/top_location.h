/* Where a process is at a moment. The plan is of spans, and may be of all processes. */
#pragma once

#include "schema/session/plan.h"

struct whereabouts {
    int64_t thread_id;
    int64_t name_id; /* 0 if it is in no span */
    int64_t since;
    int64_t moment;
};

/* The innermost span of its main thread, or of the first thread that is in one. */
struct whereabouts whereabouts_find(struct reader *reader, const struct plan *spans,
                                    int64_t process_id, int64_t moment);
