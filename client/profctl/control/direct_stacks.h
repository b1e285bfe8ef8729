/* Reading the stacks of a running process from outside it, with no daemon and no session. */
#pragma once

#include "client/analysis/analysis.h"

/* Adds its threads to `stacks`. Gives an exit status. */
int direct_stacks_read(pid_t pid, struct thread_stacks *stacks);
