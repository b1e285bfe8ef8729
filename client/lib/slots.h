/* Handing slots to threads, and taking them back when the threads end. */
#pragma once

#include "client/lib/thread_names.h"
#include "proto/shm/region.h"

/* Only ever appended to. */
extern struct slot *slots[REGION_MAX_SLOTS];

size_t slots_count(void);

/* A slot that describes the calling thread; NULL if there is none to be had. A thread that was
 * already `known` keeps its serial and its start. */
struct slot *slots_take(const struct thread_identity *known);

/* A slot for no thread, which comes before all that are taken later. NULL as above. */
struct slot *slots_take_shared(void);

uint64_t slots_new_serial(void);

void slots_give_back(struct slot *slot);

/* For the slot's own thread. The slot takes over the mapping, and leaves the fast paths. */
void slots_add_ranges(struct slot *slot, struct ranges *ranges);

/* False if the name had to be dropped. */
bool slots_name_thread(const struct thread_name *name);

/* Switches every thread, present and future, to recording in this epoch, or with 0 to idling. */
void slots_set_epoch(uint32_t epoch);

/* Threads are often named after their first event. Also frees the slots of threads that ended
 * unnoticed, by emitting from their very last destructor. */
void slots_refresh(void);

void slots_lock(void);
void slots_unlock(void);

/* For a forked child: unmaps the parent's slots. */
void slots_drop(void);

/* Maps one for the next thread, while the region still has its descriptor. */
void slots_add_spare(void);
