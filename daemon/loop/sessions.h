/* The sessions that are recording. */
#pragma once

#include "common/list.h"
#include "common/units.h"
#include "daemon/store/store.h"

enum {
    MAX_SESSIONS = 64
};

enum session_phase {
    SESSION_OPENING,
    SESSION_RECORDING,
    SESSION_STOPPING,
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
    struct session_handle handle; /* lent to the store */
};

struct sessions {
    struct list all;
    struct buffer unresumed; /* names, each followed by a NUL */
};

/* Carries on with those that an earlier daemon left unfinished. Call it before the store starts. */
void sessions_resume(struct daemon *daemon);

/* Notes a session that could not be resumed, if the error is one that may pass. */
void sessions_retry_later(struct sessions *sessions, const char *name, int error);
void sessions_retry(struct daemon *daemon);

static inline bool session_is_recent(const struct session *session)
{
    return strcmp(session->name, SESSION_RECENT) == 0;
}

struct session *sessions_find(const struct sessions *sessions, const char *name);

/* The local date and time, for a session's name. */
struct short_text session_name_stamp(void);

/* In the opening phase. NULL if memory ran out. */
struct session *session_new(struct daemon *daemon, const char *name,
                            const struct session_settings *settings);

/* Once the file exists: starts the timer of a session that has a set length. */
void session_begin_recording(struct session *session);

/* Lets go of its streams, and takes in no more. */
void session_close_to_streams(struct session *session);

/* Stops the sessions of a `profctl run` that was killed, once its processes are gone too. */
void sessions_stop_abandoned(struct daemon *daemon);

void session_free(struct session *session);
