/* The loop's side of the store thread. Jobs are done in the order in which they are given. */
#pragma once

#include "daemon/daemon.h"
#include "daemon/trigger.h"

enum store_task {
    STORE_CREATE,     /* `flag`: whether to find another name if this one is taken */
    STORE_RESUME,     /* gives `writer` and `settings`, for a STORE_CREATE to take up */
    STORE_SET_PAUSED, /* `flag` */
    STORE_STOP_AT,
    STORE_COMMIT,
    STORE_CLOSE, /* after a failed STORE_CREATE, it leaves that failure in place */
    STORE_REMOVE,
    STORE_NOTE_UNREACHABLE, /* since `time`, in all sessions */
};

struct store_request {
    struct job job;
    enum store_task task;
    struct session *session;
    int64_t time;
    bool flag;
    struct session_clock clock;
    struct session_settings settings; /* STORE_CREATE, which may change them */
    struct command_end command_end;   /* STORE_CLOSE */
    struct writer *writer;
    char name[SESSION_NAME_MAX_SIZE + 1];

    int result;
    struct failure failure;
    int64_t ts; /* `time`, as the session has it */

    void (*done)(struct store_request *request); /* called on the loop */
    void *context;
};

int store_new(struct daemon *daemon, struct store **result);

/* Gives it a session that is already open. Only before store_start. */
void store_adopt(struct store *store, struct session *session, struct writer *writer);

int store_start(struct store *store);

/* It finishes its jobs and then lets go of the loop. */
void store_stop(struct store *store);
void store_free(struct store *store);

void store_submit(struct store *store, struct store_request *request);
void store_add_batch(struct store *store, struct stream *stream, struct text frame_body);
void store_join(struct store *store, struct session *session, struct stream *stream);

/* Salvages what is left. The stream is freed when that is done. */
void store_end_stream(struct store *store, struct stream *stream);

/* Has it take up the daemon's configuration and look through the folder again. */
void store_refresh(struct store *store);

struct session_report store_session_report(struct store *store, const struct session *session);

struct gpu_news store_gpu_news(struct store *store, const struct stream *stream);

/* All in bytes. */
struct disk_report {
    int64_t used;
    int64_t max_size;
    int64_t free;
    int64_t min_free;
    int64_t spare; /* what a new file may take, counting what can be given up for it */
};

struct store_report {
    struct disk_report disk;
    size_t queued_bytes;
    uint64_t triggers_held_back;
    uint64_t triggers_lost;
};

struct store_report store_report(struct store *store);

/* One that could not be saved, or was removed for lack of room. Any thread may call it. */
void store_count_lost_trigger(struct store *store);

/* A copy, oldest first, for the caller to free. */
struct triggered_session *store_triggered_sessions(struct store *store, size_t *count);
