/*
 * A stream that speaks for the parent process, on a socket that the parent connected. The daemon
 * takes the pid from the socket, so it joins this stream to the parent's own.
 */
#pragma once

#include "proto/wire/frame.h"

struct job_stream {
    int socket;
    bool is_broken; /* and the reason has been said */
    int64_t start;
    uint64_t sequence;
    uint64_t flush_token; /* the daemon's latest */
    struct buffer input;  /* for its owner to free */
};

void job_stream_greet(struct job_stream *stream, const char *job);
void job_stream_send_batch(struct job_stream *stream, Profd__Batch *batch);
void job_stream_send_flushed(struct job_stream *stream, uint64_t token);
void job_stream_say_goodbye(struct job_stream *stream);

/* Takes in what the daemon has sent, without waiting. */
void job_stream_receive(struct job_stream *stream);
