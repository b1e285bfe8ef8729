/* Looking at a session again and again. Between looks nothing of it is held, so that the daemon can
 * merge, checkpoint and stop as if nobody watched. */
#pragma once

#include "client/analysis/analysis.h"
#include "client/profctl/cli/options.h"

/* Zeroed memory may be freed. */
struct watch {
    const struct arguments *arguments;
    struct buffer session; /* its path, or its name if the service makes a copy */
    bool is_live;          /* so another look may show more */
    bool is_interrupted;   /* no daemon records it */
    int64_t next_check;    /* when to ask the daemon why it does not grow */
    int64_t daemon_lost;   /* as it last said */
    struct snapshot snapshot;
    struct buffer problem; /* why the last look failed, and the snapshot is an older one */
};

/* Takes the first snapshot, and gives an exit status. */
int watch_begin(struct watch *watch, const struct arguments *arguments);

void watch_look_again(struct watch *watch);

const char *watch_state(const struct watch *watch);

void watch_free(struct watch *watch);
