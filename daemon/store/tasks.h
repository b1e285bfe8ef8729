/* What passes between the loop and the store thread. */
#pragma once

#include "common/list.h"
#include "daemon/store/trigger.h"
#include "schema/writer/writer.h"

enum task_kind {
    TASK_REQUEST,
    TASK_BATCH,
    TASK_JOIN,
    TASK_END_STREAM,
    TASK_ACKNOWLEDGE, /* the store makes this and the next, and the loop frees them */
    TASK_TRIGGER,
    TASK_QUIT,
};

/* Tasks that must not be lost live inside the objects that they are about. */
struct task {
    struct list link;
    enum task_kind kind;
};

struct batch_task {
    struct task task;
    struct stored_stream *stream;
    const char *broken_rule;
    bool is_urgent; /* someone is waiting for it, or for the room that it takes */
    size_t size;
    char body[];
};

/* The part of the loop's session that the store knows, and writes under its lock. */
struct session_handle {
    struct session_report {
        struct writer_status writer;
        int64_t size;
        struct failure problem;
        bool has_missing; /* processes that the last daemon followed may yet come back */
    } report;
};

struct join_task {
    struct task task;
    struct stored_stream *stream;
    struct session_handle *session;
};

struct acknowledge_task {
    struct task task;
    struct stored_stream *stream;
    uint64_t sequence;
    bool write_failed;
};

struct trigger_task {
    struct task task;
    struct trigger trigger;
};

enum store_command {
    STORE_CREATE,
    STORE_RESUME,     /* gives `writer` and `settings`, for a STORE_CREATE to take up */
    STORE_SET_PAUSED, /* as `settings` says */
    STORE_STOP_AT,
    STORE_COMMIT,
    STORE_CLOSE, /* after a failed STORE_CREATE, it leaves that failure in place */
    STORE_REMOVE,
    STORE_NOTE_UNREACHABLE, /* since `time`, in all sessions */
};

/* What `profctl run` knows of its child. The pid is 0 until it has said. */
struct command_end {
    pid_t pid;
    int wait_status;
};

struct store_request {
    struct task task;
    enum store_command command;
    struct session_handle *session;
    int64_t time;
    bool may_rename; /* STORE_CREATE, if the name is taken */
    struct session_clock clock;
    struct session_settings settings; /* STORE_CREATE may change them */
    struct command_end command_end;   /* STORE_CLOSE */
    struct writer *writer;
    char name[SESSION_NAME_MAX_SIZE + 1];

    int result;
    struct failure failure;
    int64_t ts; /* `time`, as the session has it */

    void (*done)(struct store_request *request); /* called on the loop */
};
