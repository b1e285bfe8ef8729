/* What passes between the loop and the store thread, and the thread's own work. */
#pragma once

#include "daemon/store.h"

struct batch_job {
    struct job job;
    struct stream *stream;
    const char *broken_rule;
    size_t size;
    char *body;
};

struct join_job {
    struct job job;
    struct stream *stream;
    struct session *session;
};

struct acknowledge_job {
    struct job job;
    struct stream *stream;
    uint64_t sequence;
    bool write_failed;
};

#define STREAM_OF_END_JOB(pointer)                                                                 \
    ((struct stream *)(void *)((char *)(pointer)-offsetof(struct stream, end.job)))

struct job_queue {
    struct job *first;
    struct job **last_link;
};

struct store {
    struct daemon *daemon;
    uv_thread_t thread;
    uv_async_t wake_loop;
    struct job quit;
    size_t queued_bytes; /* the loop's */

    uv_mutex_t lock;
    uv_cond_t has_jobs;
    struct job_queue to_do;
    struct job_queue done;

    /* The thread's own. */
    struct open_session *sessions;
    struct stream *unacknowledged;
    size_t uncommitted_bytes;
    int64_t commit_deadline; /* 0 for none */
    bool is_urgent;
    bool write_failed;
};

/* store.c, for the thread. */
void store_return(struct store *store, struct job *job);

/* store_work.c */
void store_work_do(struct store *store, struct job *job);
void store_work_commit(struct store *store);
void store_work_quit(struct store *store);
