/* The clock of the hot path: the TSC where the kernel trusts it, else CLOCK_MONOTONIC. */
#pragma once

#include "common/clock.h"

/* One moment on both clocks. */
struct anchor {
    uint64_t ticks;
    int64_t time;
};

bool ticks_can_use_tsc(void);
struct anchor ticks_anchor(bool use_tsc);

static inline uint64_t ticks_read(bool use_tsc)
{
#ifdef __x86_64__
    if (LIKELY(use_tsc))
        return __builtin_ia32_rdtsc();
#else
    (void)use_tsc;
#endif
    return (uint64_t)monotonic_now();
}

/* Whether ticks_read(true) is right, which saves the hot path a test. */
static inline bool ticks_are_fast(bool use_tsc)
{
#ifdef __x86_64__
    return use_tsc;
#else
    return !use_tsc;
#endif
}

/* Never earlier than the loads before it, so it orders events that were handed between threads. */
static inline uint64_t ticks_read_ordered(bool use_tsc)
{
#ifdef __x86_64__
    __builtin_ia32_lfence();
#endif
    return ticks_read(use_tsc);
}
