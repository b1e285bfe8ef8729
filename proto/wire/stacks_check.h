/* The rules of a batch's stacks. */
#pragma once

#include "proto/wire/frame.h"

/* The rule that they break, or NULL. */
const char *stacks_check(const Profd__Stacks *stacks, uint64_t latest);
