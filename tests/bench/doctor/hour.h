/* The made-up job of hour_session.c: what a rank does in a step, and where its threads are. */
#pragma once

#include "common/clock.h"
#include "proto/profd.pb-c.h"

#include <string.h>

#define START SECOND
#define SAMPLE_PERIOD (50 * MILLISECOND)

enum {
    RANKS = 8,
    LATE_RANK = 5,
};

/* In the order in which a step has them. */
enum part {
    PART_UPLOAD,
    PART_INPUT,
    PART_FORWARD,
    PART_BACKWARD,
    PART_WAIT,
    PART_OPTIMIZER,
    PART_COUNT,
};

struct step {
    int64_t number;
    int64_t start;
    int64_t end;
    int64_t delay; /* of the late rank */
};

struct rank {
    int number;
    uint32_t pid;
    int64_t part_ends[PART_COUNT]; /* in its latest step */
};

/* Each gives memory that its next call reuses. */
Profd__Batch *events_of_step(struct rank *rank, const struct step *step);
Profd__Batch *samples_of_slot(const struct rank *rank, int64_t slot, int64_t time);

static inline ProtobufCBinaryData bytes_of(const char *text)
{
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}
