/* The places of each kind's numbers in Gpu.details. */
#pragma once

#include "proto/wire/frame.h"

/* Kernels, copies and memsets start alike. */
enum {
    DETAIL_CONTEXT,
    DETAIL_GRAPH,
    DETAIL_GRAPH_NODE,

    DETAIL_GRID = 3,
    DETAIL_BLOCK = 6,
    DETAIL_REGISTERS = 9,
    DETAIL_SHARED_MEMORY,
    KERNEL_DETAILS,

    DETAIL_BYTES = 3,
    MEMSET_DETAILS,
    DETAIL_FROM_DEVICE = 4, /* plus 1, and 0 unless it is a peer copy */
    DETAIL_TO_DEVICE,
    COPY_DETAILS,

    DETAIL_EVENT = 1, /* plus 1, and 0 for none */
    SYNC_DETAILS,

    DETAIL_CALLBACK_ID = 0,
    DETAIL_RESULT,
    CALL_DETAILS,

    DETAIL_ADDRESS = 0,
    DETAIL_SIZE,
    ALLOCATION_DETAILS,
};

/* It ran on a device, or waited for one. */
static inline bool gpu_kind_is_work(unsigned kind)
{
    return kind <= PROFD__GPU_KIND__GPU_SYNC;
}

static inline size_t gpu_detail_count(unsigned kind)
{
    static const uint8_t counts[] = {KERNEL_DETAILS,
                                     COPY_DETAILS,
                                     MEMSET_DETAILS,
                                     SYNC_DETAILS,
                                     CALL_DETAILS,
                                     CALL_DETAILS,
                                     0,
                                     ALLOCATION_DETAILS,
                                     ALLOCATION_DETAILS};
    return kind < COUNT_OF(counts) ? counts[kind] : 0;
}

static inline const char *gpu_state_name(Profd__GpuState state)
{
    static const char *const names[] = {"idle", "off",   "collecting", "finished",
                                        "held", "taken", "no_cupti",   "failed"};
    return names[MIN((unsigned)state, COUNT_OF(names) - 1)];
}
