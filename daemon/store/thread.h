/* The store thread's queues, and the order in which it works. */
#pragma once

#include "daemon/store/store.h"

struct store_thread {
    uv_thread_t id;
    uv_async_t *wake_loop;
    struct list taken;
    struct {
        int64_t cpu_time;
        int64_t when;
    } last_reading;

    /* Locked. */
    uv_cond_t has_tasks;
    struct list to_do;
    struct list done;
    bool is_wanted;        /* for more than batches that can wait */
    bool is_commit_coming; /* so the thread will soon wake by itself */
    bool wants_refresh;
    struct config wanted_config;
};

/* The loop need not hear of a batch at once: an acknowledgement follows with the commit. */
void store_hand_back(struct store *store, struct task *task, bool should_wake);

/* After a batch of that size, or of 0 if it is not known. */
void store_note_cost(struct stored_stream *stream, size_t size);

/* Does the waiting batches of streams that are not slow, and a commit if one is due. */
void store_let_others_pass(struct store *store);
