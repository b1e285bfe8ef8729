/* Sends dumps of the process's threads: of all when the daemon asks, and by itself of one that has
 * stayed blocked. All of these need the sender's lock. */
#pragma once

#include "client/lib/link.h"

/* False if there was no room for it, as there always is while the queue can take a whole frame. */
typedef bool dumps_sender(Profd__Stacks *stacks);

/* For the sender's thread. It does a bounded piece of work; true if another round is needed. */
bool dumps_run(const struct link *link, bool is_recording, dumps_sender *send);

/* Whether the daemon has asked for some that are not in the queue yet. */
bool dumps_are_owed(const struct link *link);

/* For a forked child. */
void dumps_drop(void);
