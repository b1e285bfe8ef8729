/* A first use of what may not be as the collector expects. */
#pragma once

#include "common/base.h"

/* Runs `trial` in a copy of the process, where a crash or a hang is harmless. Gives NULL if it
 * returns true, and else `failure`, or the reason why there is no copy. The job gets no signal from
 * the copy, and none of its handlers runs. So the trial must neither run Python nor emit an event.
 */
const char *trial_in_child(bool (*trial)(const void *subject), const void *subject,
                           const char *failure);
