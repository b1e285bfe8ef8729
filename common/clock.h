/* The system's clocks, in nanoseconds. */
#pragma once

#include "common/base.h"

#include <time.h>

#define MICROSECOND ((int64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)

static inline int64_t clock_read(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static inline int64_t monotonic_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

static inline struct timespec timespec_of(int64_t nanoseconds)
{
    return (struct timespec){nanoseconds / SECOND, nanoseconds % SECOND};
}

static inline void sleep_for(int64_t nanoseconds)
{
    struct timespec duration = timespec_of(nanoseconds);
    nanosleep(&duration, NULL);
}

/* For poll(): whole milliseconds from now to a monotonic deadline, rounded up. */
static inline int milliseconds_until(int64_t deadline)
{
    int64_t left = (deadline - monotonic_now()) / MILLISECOND + 1;
    return (int)CLAMP(left, 0, INT32_MAX);
}
