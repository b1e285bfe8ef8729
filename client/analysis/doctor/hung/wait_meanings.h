/* What a wait that never ends means to the user. */
#pragma once

#include "client/analysis/doctor/doctor.h"
#include "client/analysis/doctor/hung/hang_threads.h"

struct wait_meaning {
    enum cause cause;
    const char *words;
    const char *advice;
};

const struct wait_meaning *wait_meaning(enum wait wait);
