/* Hands full buffers to a thread, so that writing and compressing one overlap with filling the
 * next. */
#pragma once

#include "common/buffer.h"

#include <pthread.h>

/* Zeroed memory is ready for use, once the first two members are set. */
struct courier {
    int (*deliver)(void *context, struct text bytes); /* gives an errno */
    void *context;
    bool is_running;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t change;
    struct buffer parcels[4];
    size_t sent;
    size_t delivered;
    bool is_dismissed;
    int error;
};

/* Takes the buffer's contents and leaves it empty. Gives the first error so far. Without a thread,
 * it delivers them itself. */
int courier_send(struct courier *courier, struct buffer *buffer);

/* Waits for all that was sent, ends the thread, and gives the first error. */
int courier_finish(struct courier *courier);
