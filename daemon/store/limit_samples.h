/* Counters of what a process may run out of. Beside the usual samples they are taken at an error
 * and at its end, as a second later there is nothing left to ask. */
#pragma once

#include "daemon/host/free_space.h"
#include "daemon/host/memory_limits.h"
#include "daemon/host/time_limits.h"

struct store;
struct stored_stream;

struct limit_samples {
    bool has_begun;
    struct kill_watch kill_watch;
    struct deadline deadline;
    struct mount_view mounts;
    uint64_t cpu_time; /* that it had used at the last look */
    int64_t last_time; /* these three are on the host's clock */
    int64_t last_error;
    int64_t last_look_at_disks;
};

void limit_samples_begin(struct stored_stream *stream);

/* Of the host and of all processes. */
void limit_samples_take(struct store *store);

/* After the stream's history has seen the batch. */
void limit_samples_see_batch(struct store *store, struct stored_stream *stream);

void limit_samples_see_end(struct store *store, struct stored_stream *stream, int64_t time);
void limit_samples_free(struct limit_samples *limits);
