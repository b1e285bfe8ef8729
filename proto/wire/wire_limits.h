/* Limits that both ends of the socket hold each other to. */
#pragma once

#include "common/base.h"

enum {
    PROTOCOL_OLDEST_VERSION = 1,
    PROTOCOL_NEWEST_VERSION = 2,
    PROTOCOL_VERSION_WITH_STACKS = 2,
    PROTOCOL_VERSION_WITH_PACKED_SPANS = 2,
    STREAM_ID_SIZE = 16,
    MAX_FRAME_SIZE = 4 << 20,
    MAX_STRING_SIZE = 64 << 10,
    MAX_SPAN_DEPTH = 1024,
    MAX_EVENT_ARGS = 64,
    MAX_STACK_DEPTH = 256,
    MAX_SAMPLED_THREADS = 4096,
    MAX_SAMPLE_RATE = 1000,
    MAX_PROPERTIES = 32,
    MAX_PROPERTY_SIZE = 1023,
};

/* Over 70 years, and small enough that sums of two or three times cannot overflow. */
#define MAX_MONOTONIC_TIME ((int64_t)1 << 61)

/* An empty session and its write-ahead log need most of this. */
#define MIN_SESSION_BUDGET ((int64_t)MIB)
