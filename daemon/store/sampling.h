/* Turning the resource usage of the host and of each process into counters. */
#pragma once

#include "daemon/host/resource_usage.h"

struct store;
struct stored_stream;

struct sampler {
    struct usage host;
    int64_t next_due; /* on the monotonic clock */
};

struct process_samples {
    struct usage last;
    struct usage disk; /* which the process reports itself */
};

/* Without a stream it is the host's turn, as the first session opens. */
void sampling_begin(struct store *store, struct stored_stream *stream);
void sampling_take(struct store *store);
void sampling_collect_gpus(struct store *store);
