/*
 * Producers, from their first Hello to the salvage of what they left.
 *
 * - A closed socket is not a death: a stream ends when its process does, or when an exec unmaps
 *   its region. Until then it may reconnect.
 * - Its `session_count` is that of the sessions whose filter it matches and that take streams.
 * - One that is ending has no connection, and is freed when the store hands its end back.
 */
#pragma once

#include "daemon/loop/connection.h"
#include "daemon/loop/store_link.h"
#include "daemon/store/streams.h"

struct stream {
    struct list link;
    struct daemon *daemon;
    struct stored_stream stored; /* lent to the store */
    struct message_arena hello_memory;
    struct connection *connection; /* NULL while it is disconnected */
    uv_poll_t death_watch;
    size_t session_count;
    uint64_t flush_token;
    uint64_t flushed_token;
    uint64_t join_token;
    uint64_t dump_token;
    struct stream_backlog backlog;
    bool is_rejected;
    bool is_ending;
};

struct streams {
    struct list live;
    struct list ending; /* whose last events the store has yet to take */
    uv_timer_t disconnected_check;
    uint64_t last_flush_token;
};

/* Takes over `memory` if the stream is new. */
void streams_greet(struct connection *connection, const Profd__Stream *hello,
                   struct message_arena *memory);

/* Ends the disconnected streams that will not be back. Returns how many others are disconnected. */
size_t streams_check_disconnected(struct streams *streams);

/* The same from the loop's next turn, and again while any is disconnected. */
void streams_check_soon(struct streams *streams);

static inline struct process_identity filter_process(const struct session_filter *filter)
{
    return (struct process_identity){(pid_t)filter->pid, (uint64_t)filter->pid_start_tick};
}

bool stream_matches(const struct stream *stream, const struct session_filter *filter);
bool streams_have_match(const struct streams *streams, const struct session_filter *filter);

/* The age of the time up to which its events have been taken in; 0 if it is not recording. */
uint64_t stream_lag(const struct stream *stream);

void stream_join(struct stream *stream, struct session_handle *session);
void stream_leave(struct stream *stream);

/* The stream has answered once its `flushed_token` reaches the token. */
void stream_request_flush(struct stream *stream, uint64_t token);

void stream_flushed(struct stream *stream, uint64_t token);
void stream_said_goodbye(struct stream *stream, const Profd__Goodbye *goodbye);
void stream_disconnected(struct stream *stream);

/* Ends it to make room for another. Its process asks again later. */
void stream_evict(struct stream *stream);

/* At a shutdown. If its process lives on, the stream is left open for the next daemon. */
void stream_let_go(struct stream *stream);

/* For what the store hands back. */
void stream_acknowledge(struct stream *stream, uint64_t sequence, bool write_failed);
void stream_reject(struct stream *stream, const char *reason);
void stream_free(struct stream *stream);
