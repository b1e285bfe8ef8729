/* How a process that is not the daemon's child has ended. Each gives a status as from wait(2), or
 * WAIT_STATUS_UNKNOWN. */
#pragma once

#include "daemon/daemon.h"

/* Works until its parent reaps it, if the daemon may trace it. */
int death_status_from_proc(const struct stream *stream);

/* Works once its parent has reaped it, from Linux 6.15 on. */
int death_status_from_pidfd(int pidfd);

/* By whichever of those works, for a stream that has ended. */
int death_status(const struct stream *stream);

/* Whether a process that has ended is still a zombie. */
bool death_awaits_reaping(int pidfd);
