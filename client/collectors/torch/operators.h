/* Every operator, backward node and record_function range, through a RecordFunction callback. */
#pragma once

#include "common/base.h"

/* On this thread. A range must begin and end under the same setting. */
void operators_ignore_ranges(bool ignores);
