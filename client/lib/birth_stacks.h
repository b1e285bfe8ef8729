/* The stacks that create threads. Each becomes a name, in the form that profd.proto gives, so one
 * that repeats is sent and stored as a number. */
#pragma once

#include "client/include/profd_threads.h"

/* The calling thread's stack. NAME_OVERFLOW, which is counted, if there is no room for it. */
profd_name_t birth_stack_name(profd_unwind_t *unwind);

/* For a forked child. */
void birth_stacks_drop(void);
