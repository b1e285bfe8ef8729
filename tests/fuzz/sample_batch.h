#pragma once

#include "common/buffer.h"

/* Batch N covers the time from N to N + 1 times this. */
enum {
    SAMPLE_BATCH_PERIOD = 1000
};

/* Appends the frame of a sound batch with every kind of event. It leaves a span open, which the
 * batch with the next sequence number carries on. */
void sample_batch_append(struct buffer *frames, uint64_t sequence);
