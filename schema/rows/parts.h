/* The parts into which the account divides a loop's time. */
#pragma once

#include "common/text.h"

enum part {
    PART_USER_CODE, /* whatever is none of the others */
    PART_START_UP,
    PART_INPUT,
    PART_FORWARD,
    PART_BACKWARD,
    PART_OPTIMIZER,
    PART_COMMUNICATION,
    PART_WAITING_FOR_RANK,
    PART_CHECKPOINT,
    PART_EVALUATION,
    PART_LOGGING,
    PART_GARBAGE_COLLECTION,
    PART_COMPILATION,
    PART_WAITING_FOR_CPU,
    PART_WAITING_FOR_GIL,
    PART_SHUT_DOWN,
    PART_NOT_SEEN, /* the recording misses it */
    PART_END,
};

/* Spans of this category are named as parts, and mark them exactly. */
#define PHASE_CATEGORY "phase"

/* As SQL spells it, such as "waiting_for_cpu". */
const char *part_name(enum part part);

/* As a sentence does, such as "waiting for a CPU". */
const char *part_title(enum part part);

/* The part of code or a span that is `inner` by itself, and runs within `outer`. */
enum part part_within(enum part outer, enum part inner);

static inline bool part_is_model(enum part part)
{
    return part == PART_FORWARD || part == PART_BACKWARD || part == PART_OPTIMIZER;
}

static inline bool part_is_exchange(enum part part)
{
    return part == PART_COMMUNICATION || part == PART_WAITING_FOR_RANK;
}

/* Work that a loop breaks off for now and then. */
static inline bool part_is_phase(enum part part)
{
    return part == PART_CHECKPOINT || part == PART_EVALUATION || part == PART_COMPILATION;
}
