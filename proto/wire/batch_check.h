/* Checks that a batch keeps the protocol's rules, so that later code can index by it freely. */
#pragma once

#include "proto/profd.pb-c.h"

/* NULL if it does, else the rule that it breaks. No time in it may be after `latest`. */
const char *batch_check(const Profd__Batch *batch, int64_t latest);
