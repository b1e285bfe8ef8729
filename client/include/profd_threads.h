/* What libprofd offers the collector of thread births. It is not installed. */
#pragma once

#include "client/include/profd.h"

#include <stddef.h>

/* Every copy of libprofd, even a static one, starts its threads with this argument. No pointer has
 * this value. */
#define PROFD_OWN_THREAD_ARGUMENT ((uintptr_t)0x70726f6664736e64U)

/* The collector's own: libprofd only keeps it until the thread has started. */
struct profd_birth {
    union {
        void *(*posix)(void *argument);
        int (*c11)(void *argument);
    } routine;
    void *argument;
};

/* Gives an address within each call on the stack, innermost first, and returns how many. */
typedef size_t profd_unwind_t(uintptr_t *addresses, size_t most);

/* Call it just before creating a thread. NULL if that thread is not to be tracked. */
PROFD_FUNCTION_ struct profd_birth *profd_collector_birth_expect(profd_unwind_t *unwind);

/* Then the new thread calls the first before all else, or its creator the second if it failed.
 * Either takes `birth` back. */
PROFD_FUNCTION_ void profd_collector_birth_finish(struct profd_birth *birth);
PROFD_FUNCTION_ void profd_collector_birth_cancel(struct profd_birth *birth);
