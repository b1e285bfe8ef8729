/* Hands full buffers to a thread, so that writing and compressing one overlap with filling the
 * next. */
#pragma once

#include "common/buffer.h"
#include "common/prefetch.h"

#include <pthread.h>

/* Zeroed memory is ready for use, once the first two members are set. */
struct output_thread {
    int (*write_bytes)(void *context, struct text bytes); /* gives an errno */
    void *context;
    bool is_running;
    pthread_t id;
    pthread_mutex_t lock;
    pthread_cond_t change;
    struct buffer queue[4];
    size_t queued;
    size_t written;
    bool should_end;
    int error;
};

/* Takes the buffer's first `size` bytes and leaves it the rest. Gives the first error so far.
 * Without a thread, it writes them itself. */
int output_thread_write(struct output_thread *thread, struct buffer *buffer, size_t size);

/* The other thread's core has read these buffers before, and a store waits until it has given up
 * its copy. A loop that fills one fast should call this for every hundred bytes or two. */
static inline void output_thread_prefetch(const char *place)
{
    prefetch_to_write(place + 2 * KIB);
    prefetch_to_write(place + 2 * KIB + 64);
    prefetch_to_write(place + 2 * KIB + 128);
}

/* Waits for all that was queued, ends the thread, and gives the first error. */
int output_thread_finish(struct output_thread *thread);
