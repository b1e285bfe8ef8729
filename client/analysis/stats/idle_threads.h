/*
 * Which samples are of a thread that has nothing to do. A job has many such threads, in pools,
 * loaders, loggers and launchers, and each has as many samples as the thread that trains.
 * Failures are left in the reader.
 */
#pragma once

#include "client/analysis/stats/stack_owner.h"

/* Start it with the first two members. */
struct idle_threads {
    struct reader *reader;
    const struct selection *selection;
    struct hash_map processes;
    struct hash_map threads;
    bool has_processes;
    bool has_spans;
};

bool thread_is_idle(struct idle_threads *idle, int64_t thread_id, enum sample_state state,
                    bool holds_gil, const struct stack_owner *owner);

bool thread_is_main(struct idle_threads *idle, int64_t thread_id);

void idle_threads_free(struct idle_threads *idle);
