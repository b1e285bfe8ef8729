/* Starts the library in a process that may never emit, so that its stacks are sampled. Until then
 * there is only a sleeping thread, so a short helper program costs neither itself nor the daemon.
 */
#pragma once

#include "common/base.h"

/* Under the start lock. `start` is called on that thread, with a copy of the environment. */
void delayed_start_schedule(void (*start)(char **variables));

bool delayed_start_was_scheduled(void);

/* For a library that has started anyway. */
void delayed_start_cancel(void);

/* Also waits for a start that is under way, so that its process can say how it ends. It is
 * async-signal-safe. */
void delayed_start_at_exit(void);

bool delayed_start_has_thread(void);

/* The first ends the thread, and returns true if the second is needed to bring it back. */
bool delayed_start_dismiss(void);
void delayed_start_recall(void);

/* For a forked child: there is no thread to stop. */
void delayed_start_drop(void);
