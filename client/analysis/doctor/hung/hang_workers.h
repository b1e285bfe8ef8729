/* The worker or other thread behind a thread's wait. */
#pragma once

#include "client/analysis/doctor/hung/hang.h"

/* The thread that hangs. */
struct waiter {
    struct hang *hang;
    struct sql *sql;
    struct sampled_thread *thread;
    struct sampled_threads siblings;
};

/* How surely a thread has a part in the hang. */
enum suspicion {
    UNSUSPECTED,
    HAS_NOT_WOKEN,
    HAS_CHANGED, /* unlike a heartbeat or a server, it was elsewhere before */
    HAS_TASK,
};

struct suspect {
    struct sampled_thread *thread;
    enum suspicion suspicion;
};

/* Replaces `best` with any of the threads that is more suspect. */
void consider_suspects(const struct waiter *waiter, struct sampled_threads threads,
                       struct suspect *best);

/* Such as "thread 12". A `thread_id` of 0 stands for the main one. */
void append_worker(const struct waiter *waiter, int64_t process_id, int64_t thread_id);

/* One that has ended, is frozen or is stuck. Both give false if there is none. */
bool blame_worker(const struct waiter *waiter);
bool blame_ended_worker(const struct waiter *waiter, bool has_failed);
