/* Groups of stacks, for a person to read. */
#pragma once

#include "client/analysis/analysis.h"

void stacks_print(const struct thread_stacks *stacks, bool shows_hosts);
