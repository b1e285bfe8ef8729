/* A first use of what may not be as the collector expects. */
#pragma once

#include "common/base.h"

/* Whether `trial` returns true in a copy of the process, where a crash or a hang is harmless. The
 * job gets no signal from that copy, and none of its handlers runs. So the trial must neither run
 * Python nor emit an event. */
bool trial_passes_in_child(bool (*trial)(const void *subject), const void *subject);
