/* CUPTI and the stack sampler know a thread by its tid alone, and it may be one that has never
 * emitted an event. Such a thread has a row without a serial. */
#pragma once

#include "schema/writer/batch.h"

struct tid_threads {
    struct hash_map known; /* by tid */
    bool may_have_rows;
};

/* The thread that had this tid at that time. The name is for one that has no row yet. */
int64_t tid_thread_id(struct writer *writer, struct process_state *process, uint32_t tid,
                      int64_t ts, struct text name);

/* The same for a sample or a dump, which is none of the thread's own doing. */
int64_t tid_thread_id_of_seen(struct writer *writer, struct process_state *process, uint32_t tid,
                              int64_t ts, struct text name);

/* It is no longer seen. Unless it has emitted events, that is its end until it is seen again. */
void tid_thread_end(struct writer *writer, struct process_state *process, int64_t thread_id,
                    int64_t ts);

/* The row that a thread already has when it emits its first event; 0 if none. */
int64_t tid_thread_adopt(struct writer *writer, const struct process_state *process, int64_t tid);
