/* A viewer cannot show a track for each of thousands of threads. In a process that has that many,
 * short threads that do not overlap take turns on a few tracks. */
#pragma once

#include "schema/session/plan.h"

struct shared_track {
    int64_t tid; /* in the trace; 0 until its user has named it */
    int64_t busy_until;
};

/* Zeroed memory is an empty pool. */
struct track_pool {
    struct shared_track *tracks;
    size_t count;
    size_t capacity;
};

/* The first track that is free from `start` on, or else a new one. NULL if memory ran out. */
struct shared_track *track_pool_take(struct track_pool *pool, int64_t start, int64_t end);

void track_pool_free(struct track_pool *pool);

/* Zeroed memory shares nothing. */
struct short_threads {
    struct reader *reader;
    const struct selection *window;
    const struct plan *spans;
    struct hash_map pools; /* of the processes that have many threads in the window */
};

void short_threads_init(struct short_threads *threads, struct reader *reader,
                        const struct selection *window, const struct plan *spans);
void short_threads_free(struct short_threads *threads);

/* Ask once for each thread. NULL if it is to have a track of its own; else `number` is the track's
 * place among those of its process, from 1. */
struct shared_track *short_threads_find_track(struct short_threads *threads, int64_t process_id,
                                              int64_t thread_id, size_t *number);
