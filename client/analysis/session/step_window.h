#pragma once

#include "client/analysis/session/window.h"
#include "client/profctl/cli/messages.h"

static inline int step_window_narrow(struct reader *reader, int64_t first, int64_t last)
{
    AUTO_NOTICES(notices);
    struct time_range range;
    return say_notices(
        &notices, window_find_steps(reader, &reader->selection, first, last, &range, &notices));
}
