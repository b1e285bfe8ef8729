/* Whether a process has stalled, in a span or not: the one rule behind the doctor and top. */
#pragma once

#include "client/analysis/doctor/doctor.h"

struct stall {
    int64_t step;  /* the last that it began; NO_LABEL for none */
    int64_t since; /* when it began that, or without one when it last did any work */
    int64_t until; /* it was still stalled then */
    int64_t usual; /* from one step's start to the next; 0 if it is not known */
    bool is_frozen;
};

/* Whether it is stalled at the end of the window, or was when it failed or was killed. The view
 * must have its SQL enabled. */
bool process_is_stalled(struct view *view, int64_t process_id, struct stall *stall);
