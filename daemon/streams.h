/* Producers, from their first Hello to the salvage of what they left. A closed socket is not a
 * death: a stream ends when its process does, or when an exec unmaps its region. */
#pragma once

#include "daemon/daemon.h"

/* Takes over `memory` if the stream is new. */
void streams_greet(struct connection *connection, const Profd__Stream *hello,
                   struct message_arena *memory);

/* Ends the streams that are away and will not be back. Returns how many others are away. */
size_t streams_check_absent(struct daemon *daemon);

/* The age of the time up to which its events have been taken in; 0 if it is not recording. */
uint64_t stream_lag(const struct stream *stream);

void stream_join(struct stream *stream, struct session *session);
void stream_leave(struct stream *stream);

/* The stream has answered once its `flushed_token` reaches the token. */
void stream_request_flush(struct stream *stream, uint64_t token);

void stream_flushed(struct stream *stream, uint64_t token);
void stream_said_goodbye(struct stream *stream, const Profd__Goodbye *goodbye);
void stream_disconnected(struct stream *stream);
void stream_end(struct stream *stream);

/* Ends it to make room for another. Its process asks again later. */
void stream_evict(struct stream *stream);

/* At a shutdown. If its process lives on, the stream is left open for the next daemon. */
void stream_let_go(struct stream *stream);

/* From the store. */
void stream_acknowledge(struct stream *stream, uint64_t sequence, bool write_failed);
void stream_reject(struct stream *stream, const char *reason);
void stream_free(struct stream *stream);
