/* Trouble that is worth saving, from when it is noticed to the session that it leaves. */
#pragma once

#include "daemon/daemon.h"
#include "schema/rows/process_end.h"
#include "schema/session/session_file.h"

#include <sys/types.h>

#define TRIGGER_SHORTENED " (its window was shortened to fit)"

/* Texts from clients are cut to fit, and are valid UTF-8. */
struct trigger {
    char kind[16]; /* death, error, slow_step or stall */
    char detail[256 + sizeof TRIGGER_SHORTENED];
    char process_name[64];
    char job[256];
    uid_t uid;
    pid_t pid;
    bool has_run_long;
    int64_t ts; /* on the scale of `recent`, like the next three */
    int64_t from;
    int64_t to;
    int64_t focus; /* the moment that says most about the trouble */
};

struct triggered_session {
    char name[SESSION_NAME_MAX_SIZE + 1];
    struct trigger trigger;
    int64_t size;
    bool is_present; /* while the folder is being looked through */
};

/* The end of a process, which may be a failure. Times are the host's, and 0 for never. */
struct death {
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

/* One that waits for its manner to be known, or for its parent's. */
struct open_end {
    struct death death;
    int pidfd;
    int64_t noticed; /* on the monotonic clock, like `next_look` */
};

struct end_books {
    struct open_end *items; /* oldest first */
    size_t count;
    size_t capacity;
    int64_t next_look;
};

/* A process that the last daemon followed, and that has not come back. */
struct absentee {
    struct death death; /* if it never does */
    struct step_history steps;
    uint8_t stream_id[STREAM_ID_SIZE];
    int pidfd;
    bool is_gone;
};

struct absent_books {
    struct absentee *items;
    size_t count;
    size_t capacity;
    int64_t next_look; /* on the monotonic clock */
};

/* One that has fired within the rate limits' memory. Its time is the host's. */
struct firing {
    struct trigger trigger;
    int64_t time;
    int64_t due;  /* when it is to be saved, on the monotonic clock; 0 once it has been */
    pid_t parent; /* these three are of the process that a death names */
    int64_t death_time;
    int64_t last_error;
    bool is_pending; /* its session has not been seen yet */
};

struct trigger_books {
    struct firing *firings; /* oldest first */
    size_t count;
    size_t capacity;
    int64_t next_due; /* 0 for none */
    bool has_changed; /* in what is pending */
};
