/*
 * Manners for code that runs inside someone else's program.
 *
 * Lock order, outermost first: start (lifecycle.c), births (births.c), modules (modules.c), pump
 * (sender.c), slots (slots.c), names (names.c).
 */
#pragma once

#include "client/include/profd.h"
#include "proto/shm/region.h"

#include <sys/types.h>

/* These stand in for a slot before a thread's first event, and while its events are to be ignored.
 * They are all zeros, which shuts every fast path without a test for NULL. */
extern struct slot_writer guest_new_thread;
extern struct slot_writer guest_ignored_thread;

struct guest {
    int saved_errno;
    int cancel_state;
    struct profd_thread *thread;
};

/* Until the end of the block: errno is kept, the thread cannot be cancelled while it holds our
 * locks, and an instrumented malloc that calls back into profd is ignored. */
#define GUEST_SECTION(name) CLEANUP(guest_leave) struct guest name = guest_enter()

struct guest guest_enter(void);
void guest_leave(const struct guest *guest);

/* Starts the names of our threads, which do not count as the program's. */
#define HELPER_THREAD_PREFIX "profd-"

/* Detached, and with all signals blocked. */
int guest_start_thread(void *(*run)(void *unused));

/* A thread inherits its creator's policy, and a real-time helper could starve the job. */
void guest_give_up_real_time(void);

/* Says nothing unless PROFD_DEBUG is set. */
void guest_debug(const char *format, ...) PRINTF_LIKE(1);

/* Maps a part of `file`, or with -1 private memory. Only the pages that are touched cost anything,
 * even after mlockall. NULL on failure. */
void *guest_map(int file, size_t offset, size_t size);

/* A descriptor of ours. The program may close it, and open something else under its number. */
struct descriptor {
    int number;
    dev_t device;
    ino_t inode;
};

#define NO_DESCRIPTOR ((struct descriptor){.number = -1})

/* Takes over `number`, which may be -1, and moves it away from those that programs use. */
struct descriptor descriptor_adopt(int number);

bool descriptor_is_ours(const struct descriptor *descriptor);
void descriptor_close(struct descriptor *descriptor);
