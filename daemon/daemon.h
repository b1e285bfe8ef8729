/*
 * The daemon's objects. Two threads share them: the loop, which never waits for the disk, and the
 * store, which does nothing else. The loop sends jobs to the store and gets each back when it is
 * done, in order. Members are the loop's unless marked, and only the loop frees anything.
 */
#pragma once

#include "common/clock.h"
#include "common/list.h"
#include "common/procfs.h"
#include "daemon/config.h"
#include "daemon/readings.h"
#include "proto/wire/frame.h"
#include "schema/session/session_file.h"
#include "schema/writer/writer.h"

#include <sys/socket.h>
#include <uv.h>

enum {
    MAX_ANCESTORS = 32,
    MAX_CONNECTIONS = 4096,
    MAX_SESSIONS = 64,
    KEPT_REFUSALS = 8,
    REMEMBERED_STEPS = 32,
    WAIT_STATUS_UNKNOWN = -1,
};

/* How far ahead of the daemon's clock a client's times may be. */
#define CLOCK_TOLERANCE (100 * MILLISECOND)

/* Processes that outlived the last daemon find this one within this long, even with an old library.
 */
#define RETURNING_TIME (1300 * MILLISECOND)

enum job_kind {
    JOB_REQUEST,
    JOB_BATCH,
    JOB_JOIN,
    JOB_END_STREAM,
    JOB_ACKNOWLEDGE, /* this and the next go from the store to the loop */
    JOB_TRIGGER,
    JOB_QUIT,
};

/* Jobs that must not be lost live inside the objects that they are about. */
struct job {
    struct job *next;
    enum job_kind kind;
};

struct ancestor {
    pid_t pid;
    uint64_t start_tick;
};

enum connection_role {
    ROLE_UNKNOWN,
    ROLE_PRODUCER,
    ROLE_CONTROLLER,
};

struct connection {
    struct list link;
    struct daemon *daemon;
    uv_poll_t poll;
    int socket;
    int watched_events;
    struct ucred peer;
    enum connection_role role;
    bool is_guest; /* may send events and save its own, and no more */
    int passed_file;
    int64_t accepted;
    int64_t last_whole_frame;
    struct buffer input;
    struct buffer output;
    size_t counted_input; /* its share of the daemon's `partial_bytes` */
    bool is_reading;
    bool is_closed;
    struct stream *stream;
    struct operation *operation;
    struct save *save;
};

/* The latest few of something. */
struct durations {
    int64_t latest[REMEMBERED_STEPS];
    size_t count; /* of all that there have been */
};

/* What the triggers know of a stream's steps. Times are the host's. */
struct step_history {
    struct durations durations;
    struct durations periods; /* from one start to the next */
    int64_t number;
    int64_t start; /* of the latest; 0 if there is none */
    int64_t known_until;
    bool is_open;
    bool has_stalled;
    bool were_unseen; /* up to `start`, which is then no step's own */
};

/* What else they know of its process. Times are the host's, and 0 for never. */
struct conduct {
    int64_t last_span_end;
    int64_t last_progress; /* that, or when it connected */
    int64_t last_error;    /* since its latest step began */
    int64_t rank;          /* -1 for none */
    int64_t world_size;
    int64_t first_rank; /* which a worker inherits */
    bool has_made_span;
    bool has_made_step;
    bool came_as_worker;
    bool has_begun;
};

struct stream {
    struct list link;
    struct daemon *daemon;

    /* Fixed from the start, so both threads may read them. `source.user` is the store's. */
    struct stream_source source;
    struct message_arena hello_memory;
    struct ancestor ancestors[MAX_ANCESTORS]; /* itself first */
    size_t ancestor_count;

    struct connection *connection; /* NULL while it is away */
    int region;
    int pidfd;
    uv_poll_t death_watch;
    int64_t goodbye_time;
    int goodbye_status; /* -1 if it gave none */
    size_t session_count;
    uint64_t flush_token;
    uint64_t flushed_token;
    uint64_t join_token;
    size_t queued_bytes;   /* its part of what waits for the store */
    bool is_held_back;     /* it is not read while the daemon is throttled */
    bool has_long_backlog; /* nor while its own batches would keep the store busy for long */
    bool is_rejected;
    bool is_ending;
    struct {
        struct job job;
        int64_t noticed;
        bool process_lives_on;
        bool is_daemon_leaving;
        bool is_evicted;
        int wait_status;
    } end;

    /* The store writes these for the loop to show, and both use relaxed atomics. */
    struct {
        uint64_t rate;
        uint64_t lost;
        int64_t cost_per_kib; /* of its latest batch if that was slow, in the store's CPU time */
        int64_t until;        /* on the host's clock */
    } shown;

    /* Written by the store, under its lock. */
    struct gpu_news {
        const char *state; /* NULL without a collector */
        char detail[256];
    } gpu;

    /* The store's own. */
    struct {
        uint64_t last_sequence;
        uint64_t unacknowledged; /* the latest sequence since the last commit, or 0 */
        struct stream *next_unacknowledged;
        bool is_broken;
        bool is_impostor;
        int64_t cost; /* of the batch at hand, without the commits that it happens to set off */
        bool is_slow; /* its latest batch took long */
        char user[64];
        int64_t last_heard;
        uint64_t events; /* since the rate was last worked out */
        struct reading disk_use;
        struct reading last_reading;
        struct step_history steps;
        struct conduct conduct;
    } store;
};

enum session_phase {
    SESSION_OPENING,
    SESSION_RECORDING,
    SESSION_STOPPING,
};

/* What `profctl run` knows of its child. The pid is 0 until it has said. */
struct command_end {
    pid_t pid;
    int wait_status;
};

struct session {
    struct list link;
    struct daemon *daemon;
    char name[SESSION_NAME_MAX_SIZE + 1];
    struct session_settings settings;
    enum session_phase phase;
    bool is_closed_to_streams;
    uv_timer_t deadline;
    struct command_end command_end;

    /* Written by the store, under its lock. */
    struct session_report {
        struct writer_status writer;
        int64_t size;
        struct failure problem;
        bool has_absent; /* processes that the last daemon followed may yet come back */
    } report;
};

#define EVERY_USER ((uid_t)-1)

struct refusal {
    int64_t time;
    uid_t uid; /* EVERY_USER if it concerns all */
    struct failure reason;
};

enum throttle {
    THROTTLE_NONE,
    THROTTLE_LARGEST,
    THROTTLE_ALL,
};

/* Which file a path led to. */
struct file_identity {
    dev_t device;
    ino_t inode;
};

/* The files by which others find the daemon, or know that it runs. The locks are -1 until taken. */
struct claims {
    struct file_identity socket;
    int socket_lock;
    int folder_lock;
    bool is_socket_default;
    int64_t reachable_until;
    struct failure problem; /* why one that is gone could not be made again */
};

struct daemon {
    uv_loop_t loop;
    const char *socket_path;
    const char *folder;
    int64_t idle_limit; /* 0 for none */
    bool is_service;    /* it records `recent` unless its configuration says not to */
    bool is_shared;     /* it serves all users */
    bool is_activated;  /* its socket is the service manager's */

    struct config config;
    const char *config_path; /* NULL for none */
    bool is_config_optional;
    struct failure config_error;
    gid_t group; /* of those who may control a shared daemon */
    bool has_group;
    struct {
        bool was_stopped; /* by a user, which holds until it is started again */
        int64_t next_attempt;
        struct failure problem;
    } recent;

    /* Fixed from the start. */
    char boot_id[BOOT_ID_SIZE];
    int64_t time_namespace_offset;
    int64_t started;

    struct claims claims;
    int listener;
    uv_poll_t listener_poll;
    uv_timer_t housekeeping;
    uv_timer_t absence_check;
    uv_timer_t watchdog;
    uv_signal_t signals[3];
    struct store *store;
    int64_t epoch_offset;
    int64_t last_busy;
    bool is_shutting_down;
    bool is_store_stopping; /* it takes no more jobs */
    enum throttle throttle;

    struct list connections;
    size_t connection_count;
    size_t producer_limit; /* so that descriptors are left for controllers and sessions */
    size_t partial_bytes;
    struct list streams;
    struct list ending_streams; /* whose last events the store has yet to take */
    struct list sessions;
    struct buffer unresumed; /* names of sessions, each followed by a NUL */
    struct list operations;
    struct list saves;
    uint64_t last_token;
    struct refusal refusals[KEPT_REFUSALS];
    size_t refusal_count;
};

/* The host's monotonic clock, whatever time namespace the daemon is in. */
int64_t daemon_now(const struct daemon *daemon);

/* For uv_close: frees the object that the handle is part of, which its `data` points at. */
static inline void daemon_free_owner(uv_handle_t *handle)
{
    free(handle->data);
}

/* Runs until it is told to stop. `listener` is a listening socket. */
int daemon_run(struct daemon *daemon, int listener, struct failure *failure);

/* Has streams_check_absent called from the loop's next turn, and again while any stream is away. */
void daemon_check_absent_soon(struct daemon *daemon);

/* The last steps of a shutdown, once it has nothing left to wait for. */
void daemon_check_shutdown(struct daemon *daemon);
