/* A session that waits for a daemon that does not come. */
#pragma once

#include "common/failure.h"
#include "proto/profd.pb-c.h"

/* Does what a daemon would: resumes it, puts what is missing on record, and stops it. That takes
 * the folder's lock. `child` may be NULL. */
int waiting_session_stop(const char *folder, const char *name, const Profd__ChildEnd *child,
                         struct failure *failure);
