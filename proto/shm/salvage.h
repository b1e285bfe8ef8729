/* Recovers what a process had emitted and the daemon had not received when the process ended. */
#pragma once

#include "proto/wire/frame.h"

/* Whether the layout is known, and the descriptor is a memfd that cannot shrink, so that reading
 * it can never block. */
bool salvage_accepts(int region, uint32_t version);

/* True once nobody has the region mapped, after an exit or an exec. It then never changes. */
bool salvage_try_seal(int region);

/* Whether salvage can do without what the ended process has left unread in its socket. */
bool salvage_is_enough(int region);

struct salvage {
    int region;
    uint64_t last_received; /* the sequence number after which batches are wanted */
    int64_t noticed;        /* when the end was seen, on the process's clock */
    int64_t clock_ahead;    /* how far that clock is ahead of the caller's */
    bool is_mute;           /* it had no sender to give signs of life */

    /* Batches come in order and unchecked. Return false to give up. */
    bool (*deliver)(void *context, Profd__Batch *batch);
    void *context;

    /* Results. */
    int64_t end;
    bool has_exited; /* it ran its exit handlers */
    int exit_status; /* that it said it would end with, or -1 */
};

/* Fails if the region is damaged or incomplete, after delivering what it could. */
int salvage_run(struct salvage *salvage);
