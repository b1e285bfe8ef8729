/* Calls into libnvidia-ml. They are for one thread, and each may take any time. */
#pragma once

#include "daemon/host/nvml.h"

enum gpu_query {
    GPU_UTILISATION,
    GPU_MEMORY,
    GPU_POWER,
    GPU_TEMPERATURE,
    GPU_SM_CLOCK,
    GPU_MEMORY_CLOCK,
    GPU_THROTTLING,
    GPU_QUERY_COUNT,
};

/* The counters that one query gives. */
struct gpu_answer {
    size_t count;
    struct {
        const char *what; /* with its unit */
        double value;
    } counters[6];
};

/* Returns how many GPUs there are, or -ENOENT if the host is not meant to have any, or -EIO. */
int nvml_library_open(struct failure *failure);
void nvml_library_close(void);

/* -ENODEV if the GPU cannot be reached. */
int nvml_library_describe(int index, struct nvml_device *device, struct failure *failure);

/* For a GPU that was described. -ENODEV if it is lost, and -EIO if this query alone failed. */
int nvml_library_ask(int index, enum gpu_query query, struct gpu_answer *answer,
                     struct failure *failure);
