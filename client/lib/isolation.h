/*
 * Keeps the library's errno, threads, signals, memory and descriptors apart from the job's.
 *
 * Lock order, outermost first: start (lifecycle.c), births (births.c), modules (modules.c),
 * sender (sender.c), slots (slots.c), names (names.c).
 */
#pragma once

#include "client/include/profd.h"
#include "common/descriptor.h"
#include "proto/shm/region.h"

#include <sys/types.h>

/* These stand in for a slot before a thread's first event, and while its events are to be ignored.
 * They are all zeros, which shuts every fast path without a test for NULL. */
extern struct slot_writer new_thread_stand_in;
extern struct slot_writer ignored_thread_stand_in;

struct isolation {
    int saved_errno;
    int cancel_state;
    struct profd_thread *thread;
};

/* Until the end of the block: errno is kept, the thread cannot be cancelled while it holds our
 * locks, and an instrumented malloc that calls back into profd is ignored. */
#define ISOLATED_SECTION(name) CLEANUP(isolation_leave) struct isolation name = isolation_enter()

struct isolation isolation_enter(void);
void isolation_leave(const struct isolation *section);

/* Starts the names of our threads, which do not count as the program's. */
#define HELPER_THREAD_PREFIX "profd-"

/* Detached, and with all signals blocked. `run` starts by calling the second. */
int helper_thread_start(void *(*run)(void *unused));
void helper_thread_begin(const char *name);

/* Asks that the caller take a busy CPU when it wakes, and not when the job next gives that up. */
void helper_thread_wake_promptly(void);

/* Until the kernel counts it no more, which is later than a join would return. The thread stores
 * its id there, which is 0 before. */
void helper_thread_await_end(const pid_t *tid, int64_t deadline);

/* Says nothing unless PROFD_DEBUG is set. */
void debug_log(const char *format, ...) PRINTF_LIKE(1);

/* Maps a part of `file`, or with -1 private memory. Only the pages that are touched cost anything,
 * even after mlockall. NULL on failure. */
void *map_sparsely(int file, size_t offset, size_t size);
