/* The rules of a batch's GPU part, for batch_check. */
#pragma once

#include "proto/wire/frame.h"

/* The rule that it breaks, or NULL. */
const char *gpu_check(const Profd__Gpu *gpu, uint64_t latest);
