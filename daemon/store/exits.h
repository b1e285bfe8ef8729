/* The exits of processes, kept until enough is known of each to judge whether it is a death. */
#pragma once

#include "daemon/store/streams.h"
#include "schema/rows/process_end.h"

/* Times are the host's, and 0 for never. */
struct process_exit {
    struct trigger subject;
    struct process_end end;
    bool is_watched; /* by the triggers, which have yet to be told */
    pid_t parent;
    int64_t rank; /* -1 for none */
    int64_t time;
    int64_t start_of_work;
    int64_t last_span_end;
    int64_t last_error;
};

struct pending_exits {
    struct pending_exit *items; /* oldest first */
    size_t count;
    size_t capacity;
    int64_t next_check; /* on the monotonic clock; INT64_MAX for never */
};

void exits_add(struct store *store, const struct process_exit *process, int pidfd, int wait_status);
void exits_see_stream(struct store *store, const struct stored_stream *stream,
                      const struct stream_end *end);
void exits_learn_status(struct store *store, pid_t pid, int wait_status);
void exits_tick(struct store *store);
void exits_close_all(struct store *store);
