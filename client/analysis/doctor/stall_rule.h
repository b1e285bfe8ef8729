/* Whether a process has stalled, in a span or not: the one rule behind the doctor and top. */
#pragma once

#include "client/analysis/doctor/examination.h"

/* Whether it is stalled at the end of the window, or was when it failed or was killed. The view
 * must have its SQL enabled. */
bool process_is_stalled(struct view *view, int64_t process_id, struct stall *stall);
