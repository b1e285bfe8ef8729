/* Who else uses the CPUs that a recorded process waits for. These are counters of the host, so a
 * copy for one user never has them. */
#pragma once

#include "common/string_table.h"

struct store;

/* Of one session. Zeroed memory has none. */
struct named_neighbours {
    struct string_table current; /* those whose share is above 0 */
    struct string_table known;   /* all since `known_since`, of which there are only so many */
    int64_t known_since;
};

/* After the processes have been sampled. It does nothing while none of them waits. */
void sample_neighbours(struct store *store);

void named_neighbours_free(struct named_neighbours *neighbours);
