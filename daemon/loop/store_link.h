/* The loop's end of the queues to the store. While the store is behind, producers are not read,
 * and their own queues take the strain. */
#pragma once

#include "daemon/store/store.h"

struct daemon;
struct stream;

enum throttle {
    THROTTLE_NONE,
    THROTTLE_LARGEST,
    THROTTLE_ALL,
};

struct store_link {
    struct store *store;
    uv_async_t has_done;
    size_t queued_bytes;
    enum throttle throttle;
    size_t next_throttle;
    struct task quit;
    bool is_stopping; /* the store takes no more tasks */
};

struct stream_backlog {
    size_t queued_bytes;
    bool is_held_back; /* it is not read while the link is throttled */
    bool is_long;      /* nor while its own batches would keep the store busy for long */
};

int store_link_open(struct daemon *daemon);
void store_link_add_batch(struct store_link *link, struct stream *stream, struct text frame_body);
