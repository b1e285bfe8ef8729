/* The environment's say in how the library behaves, read at the process's first event. */
#pragma once

#include "common/buffer.h"

enum gpu_setting {
    GPU_SETTING_BY_SESSIONS,
    GPU_SETTING_OFF,
    GPU_SETTING_DEVICE,
    GPU_SETTING_FULL,
};

struct settings {
    enum gpu_setting gpu;
    bool disabled;
    bool block;
    bool debug;
    size_t slot_size;
    size_t queue_size;
    int64_t sample_period;      /* 0 if stacks are not sampled */
    struct buffer named_socket; /* empty unless PROFD_SOCKET is set */
    struct buffer user_socket;
};

extern struct settings settings;

void settings_read(void);
