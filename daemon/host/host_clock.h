/* The host's monotonic clock, whatever time namespace the daemon is in. */
#pragma once

#include "common/clock.h"
#include "schema/writer/writer.h"

/* Call it before there are threads. Any of them may then call the next three. */
void host_clock_start(void);
int64_t host_time_of(int64_t monotonic_time);
int64_t host_now(void);
int64_t daemon_uptime(void);

/* For the loop. All sessions of a boot share an offset, unless the wall clock has been set. */
struct session_clock host_clock_for_session(void);
