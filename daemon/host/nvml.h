/*
 * The host's GPUs, as NVML reports them. Any call into NVML may hang for good, so a thread of its
 * own makes them all. The functions here never wait for it, and may be called from any thread.
 */
#pragma once

#include "common/failure.h"

enum {
    MAX_GPUS = 64
};

struct nvml_device {
    int index;
    char uuid[64]; /* "GPU-..." */
    char name[96];
    uint64_t memory; /* in bytes; 0 if NVML will not say */
    char driver[80]; /* its version; empty if NVML will not say */
};

/* Copies up to `most`, and returns how many. They are those of the last time that NVML started. */
size_t nvml_devices(struct nvml_device *devices, size_t most);

/* Empty if NVML works or has not been tried. */
void nvml_problem(struct failure *problem);

/* Asks for samples of every GPU. NVML is let go if the next request is well over `period` away. */
void nvml_request(int64_t period);

struct nvml_sample {
    int64_t time; /* of monotonic_now */
    char name[64];
    double value;
};

/* Gives each sample once, oldest first. False if there is none. */
bool nvml_take(struct nvml_sample *sample);

/* Ends the sampling. True if NVML is loaded, and then the process must leave through _exit. */
bool nvml_abandon(void);
