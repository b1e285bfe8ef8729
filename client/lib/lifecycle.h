/* The first event of a process and of each thread, and fork, thread exit and process exit. */
#pragma once

#include "client/lib/isolation.h"

/* The calling thread's slot, set up if need be. Without one, `events` count as lost. */
struct slot *lifecycle_slot(unsigned events);

/* Spans that were open at a fork belong to the parent. True if the child's end was for one. */
bool lifecycle_end_inherited_span(void);

/* False if the process is not to be recorded. Call it within an isolated section. */
bool lifecycle_ensure_started(void);

/* Has births_end called when the calling thread ends, unless it takes a slot before. */
struct tracked_thread;
bool lifecycle_track(struct tracked_thread *thread);
