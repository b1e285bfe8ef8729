/* The sessions that are recording. */
#pragma once

#include "daemon/daemon.h"

/* Carries on with those that an earlier daemon left unfinished. Call it before the store starts. */
void sessions_resume(struct daemon *daemon);

/* Notes a session that could not be resumed, if the error is one that may pass. */
void sessions_retry_later(struct daemon *daemon, const char *name, int error);
void sessions_retry(struct daemon *daemon);

static inline bool session_is_recent(const struct session *session)
{
    return strcmp(session->name, SESSION_RECENT) == 0;
}

struct session *sessions_find(struct daemon *daemon, const char *name);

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

/* All sessions of a boot share an offset, unless the wall clock has been set in between. */
struct session_clock sessions_clock(struct daemon *daemon);
