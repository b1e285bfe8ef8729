/* What a test and the process that has fault_shim.so preloaded share, through a file. */
#pragma once

#include <stdatomic.h>

#define FAULT_FILE_VARIABLE "PROFD_TEST_FAULTS"

/* Calls are numbered from 1, so 0 turns a fault off. Only writes to regular files count. */
struct faults {
    atomic_llong writes;
    atomic_llong failing_write;
    atomic_llong first_stalled_write; /* it and all later ones wait until this is 0 */
    atomic_bool is_log_failing;       /* every write to a write-ahead log */
    atomic_llong allocations;
    atomic_llong failing_allocation;
    atomic_llong wall_clock_seconds; /* added to CLOCK_REALTIME */
};
