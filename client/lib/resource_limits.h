/* What the library may take of the job's resource limits. The job always keeps the greater part. */
#pragma once

#include "common/base.h"

struct resource_limits {
    /* In bytes. */
    size_t names;
    size_t queue;
    size_t slot;
    size_t stack;
    size_t slot_count;

    bool may_keep_descriptors;
    bool may_have_wakeup;
    bool may_keep_thread_files;
    /* For a process that has not emitted. A pool of workers would take twice its number. */
    bool has_threads_to_spare;
    bool must_share_heap; /* a thread's own malloc arena takes 64 MiB of addresses */
    const char *obstacle; /* the limit that leaves no room for a sender; NULL if none does */
};

/* In force since the process's first event. */
extern struct resource_limits limits;

void resource_limits_read(void);

/* Names come before the first event. */
size_t resource_limit_for_names(void);
