/* The least that a span can cost: two clock reads, each stored in a ring. */
#pragma once

#include "proto/shm/ticks.h"

enum {
    RING_WORDS = 1 << 17
};

#define STORE(value) (ring[head++ % RING_WORDS] = (uint64_t)(value))
#define SPAN_BEGIN(number) (STORE(ticks_read(true)), STORE(number))
#define SPAN_BEGIN_WITH(number, integer) (SPAN_BEGIN(number), STORE(integer))
#define SPAN_END() STORE(ticks_read(true))
