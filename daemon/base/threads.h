/* Locks and signal masks that last until the end of a block. */
#pragma once

#include "common/base.h"

#include <pthread.h>
#include <signal.h>

#define AUTO_LOCK(mutex)                                                                           \
    CLEANUP(unlock_mutex) pthread_mutex_t *held = (pthread_mutex_lock(mutex), mutex)

static inline void unlock_mutex(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* Only the loop's thread takes signals, so others are started while all are blocked. */
static inline sigset_t signals_block(void)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    return before;
}

static inline void signals_restore(const sigset_t *mask)
{
    pthread_sigmask(SIG_SETMASK, mask, NULL);
}
