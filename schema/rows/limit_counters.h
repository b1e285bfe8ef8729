/* The daemon's counters of what a process may run out of. docs/operations.md explains them. */
#pragma once

#define COUNTER_MEMORY_LIMIT "memory limit bytes"
#define COUNTER_MEMORY_LEFT "memory left bytes"
#define COUNTER_MAPPED_FILES "mapped file bytes"
#define COUNTER_OOM_KILLS "oom kills"
#define COUNTER_TIME_LIMIT "time limit s"
#define COUNTER_TIME_LEFT "time left s"
#define COUNTER_CPU_TIME_LIMIT "cpu time limit s"
#define COUNTER_CPU_TIME_LEFT "cpu time left s"
#define COUNTER_SHARED_MEMORY_LIMIT "shared memory limit bytes"
#define COUNTER_SHARED_MEMORY_LEFT "shared memory left bytes"

/* A mount point follows. */
#define COUNTER_FREE_BYTES_IN "free bytes in "
