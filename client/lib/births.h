/*
 * Threads that the collector saw being created, for as long as they emit nothing.
 *
 * Such a thread has no ring. Its start, its name and its end go through one slot that all of them
 * share, which is read before any slot that they may take later.
 */
#pragma once

#include "proto/shm/region.h"

struct tracked_thread;

/* Both free `thread`. The second gives it a slot of its own, and leaves it as it is
 * if there is none to be had. */
void births_end(struct tracked_thread *thread);
struct slot *births_take_slot(struct tracked_thread *thread);

/* For the sender: reports the threads that were renamed, or else all. */
void births_refresh(bool should_report_all);

void births_lock(void);
void births_unlock(void);

/* For a forked child: forgets the parent's threads. */
void births_drop(void);
