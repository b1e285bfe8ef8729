/*
 * A request that takes time. Most go: tell the store; ask the session's streams to flush; wait for
 * them, but not for long; have the store commit; reply.
 * Each ends exactly once, and none outlives its session. It carries on if its requester leaves.
 */
#pragma once

#include "daemon/loop/daemon.h"

/* `requester` may be NULL, when the daemon acts by itself. */
void operation_start(struct session *session, struct connection *requester, bool may_rename);

/* Tries again to carry on with a session that could not be written when the daemon started. */
void operation_resume(struct daemon *daemon, const char *name);

void operation_stop(struct session *session, struct connection *requester);

/* Called even if the flush fails, with the time up to which all should be stored, or 0. */
typedef void flush_callback(void *context, int64_t ts, bool is_stored);
void operation_flush(struct session *session, struct connection *requester, flush_callback *then,
                     void *context);

/* The same, after the processes of a user, or of ANY_USER, have sent dumps of their threads. */
#define ANY_USER ((uid_t)-1)
void operation_dump_and_flush(struct session *session, struct connection *requester, uid_t user,
                              flush_callback *then, void *context);

void operation_set_paused(struct session *session, struct connection *requester, bool is_paused);

/* Puts on record in each session that no new process could connect from then until now. */
void operation_note_unreachable(struct daemon *daemon, int64_t since);

void operation_remove(struct connection *requester, const char *name);

/* Call it when a stream has flushed or is ending. */
void operations_stream_answered(struct daemon *daemon, const struct stream *stream);

void operation_lose_requester(struct operation *operation);
