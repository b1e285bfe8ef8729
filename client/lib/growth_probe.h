/* Whether the process's memory is growing at the very moment of a sample. The lines of such samples
 * are those that allocate. */
#pragma once

#include "common/base.h"

/* Zeroed memory is ready for use. Sizes are of resident memory, in bytes. */
struct growth_probe {
    int64_t next_look;
    int64_t watched_until;
    int64_t peak;
    int64_t last;
    int64_t risen; /* these two are between samples, and fade */
    int64_t fallen;
};

/* Call it just before a sample. While memory keeps reaching new peaks, it sleeps for a moment. */
bool growth_probe_sees_growth(struct growth_probe *probe);
