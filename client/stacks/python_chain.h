/* Follows a thread's frames as they were at one instant, though the thread goes on running. */
#pragma once

#include "client/stacks/python_census.h"
#include "proto/wire/wire_limits.h"

struct python_link {
    uintptr_t code;
    intptr_t instruction; /* its address, or in 3.10 its index */
    uint32_t copy;
    bool is_entry;
};

struct python_chain {
    struct python_link links[MAX_STACK_DEPTH]; /* innermost first */
    size_t count;
    size_t gap_at; /* frames are left out before this link, which may be the end; 0 if none are */
    bool has_short_calls; /* the first link's callees came and went too quickly to be caught */
};

/* What one reading of a thread leaves for the next. Zeroed memory knows nothing. */
struct python_trail {
    struct python_watch inner; /* the frames that come and go quickly */
    struct python_watch outer;
    uintptr_t root;    /* the outermost frame that was last caught */
    uint64_t deep_end; /* a hash of the outermost frames of a stack that was too deep */
};

/* Room for the work, which is too large for a thread's stack. */
struct python_walker;

struct python_walker *python_walker_new(struct python_target *target);

/* Allows so many more frames to be followed, which bounds the work. */
void python_walker_allow(struct python_walker *walker, size_t frames);
bool python_walker_is_spent(const struct python_walker *walker);

/* Attempts count from 0. NULL if the frames moved, or were not where the trail expected them. The
 * chain is good until the next call, and empty if the thread has ended. */
const struct python_chain *python_chain_read(struct python_walker *walker,
                                             const struct python_state *state,
                                             struct python_trail *trail, size_t attempt,
                                             bool takes_short_calls);

void python_trail_free(struct python_trail *trail);
