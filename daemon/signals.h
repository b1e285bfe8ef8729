/* Only the loop's thread takes signals, so others are started while all are blocked. */
#pragma once

#include <signal.h>
#include <stddef.h>

/* For the calling thread. Returns the mask that it had. */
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
