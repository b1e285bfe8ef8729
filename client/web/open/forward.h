/* How a browser on another machine reaches a port on this one's loopback. */
#pragma once

#include "common/notices.h"

/* Under SSH, and without a display, since sudo and containers drop the signs of SSH. */
bool forward_is_likely_needed(void);

void forward_explain(uint16_t port, struct notices *notices);
