/* What a collector has said about the process. All of it is guarded by the sender's lock. */
#pragma once

#include "common/base.h"
#include "proto/profd.pb-c.h"

enum {
    MAX_GIVEN_NAME_SIZE = 63
};

/* Changes whenever the description does, and is 0 until there is one. */
uint64_t description_version(void);

/* NULL unless the process was given one. */
const char *description_name(void);

/* The messages then point into the description. */
void description_add_to_process(Profd__Process *process);
void description_add_to_batch(Profd__Batch *batch);

void description_after_fork_in_child(void);
