/* Tells which thread runs the main interpreter's garbage collection. */
#pragma once

#include "client/stacks/python_census.h"
#include "client/stacks/python_sites.h"

/* What one read leaves for the next. Zeroed memory knows nothing. */
struct python_garbage {
    bool has_looked;
    struct python_collection last_seen;

    /* These are of that collection. */
    enum {
        COLLECTOR_UNKNOWN,
        COLLECTOR_LIKELY, /* for as long as it stays in `place` */
        COLLECTOR_CERTAIN,
        COLLECTOR_MISTAKEN,
    } certainty;
    pid_t tid;
    size_t depth;
    uint32_t place; /* a hash of that many frames */

    struct python_frame frames[MAX_STACK_DEPTH];
};

/* A census, and the threads that were read after it. */
struct python_sighting {
    const struct python_census *census;
    struct python_sites *sites;
    struct python_thread *threads;
    size_t thread_count;
    pid_t runner;        /* the tid of the census's; 0 if it has none */
    bool has_gil_stayed; /* with one thread since the read before */
};

/* Call it for each census. The thread that collects gets one more frame. */
void python_garbage_mark(struct python_garbage *garbage, const struct python_sighting *sighting);
