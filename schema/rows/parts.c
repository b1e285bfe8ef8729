#include "schema/rows/parts.h"

static const struct {
    const char *name;
    const char *title;
} parts[PART_END] = {
    [PART_USER_CODE] = {"user_code", "other code"},
    [PART_START_UP] = {"start_up", "start-up"},
    [PART_INPUT] = {"input", "input"},
    [PART_FORWARD] = {"forward", "forward"},
    [PART_BACKWARD] = {"backward", "backward"},
    [PART_OPTIMIZER] = {"optimizer", "optimizer"},
    [PART_COMMUNICATION] = {"communication", "communication"},
    [PART_WAITING_FOR_RANK] = {"waiting_for_rank", "waiting for another rank"},
    [PART_CHECKPOINT] = {"checkpoint", "checkpoint"},
    [PART_EVALUATION] = {"evaluation", "evaluation"},
    [PART_LOGGING] = {"logging", "logging"},
    [PART_GARBAGE_COLLECTION] = {"garbage_collection", "garbage collection"},
    [PART_COMPILATION] = {"compilation", "compilation"},
    [PART_WAITING_FOR_CPU] = {"waiting_for_cpu", "waiting for a CPU"},
    [PART_WAITING_FOR_GIL] = {"waiting_for_gil", "waiting for the GIL"},
    [PART_SHUT_DOWN] = {"shut_down", "shut-down"},
    [PART_NOT_SEEN] = {"not_seen", "not seen"},
};

const char *part_name(enum part part)
{
    return parts[part].name;
}

const char *part_title(enum part part)
{
    return parts[part].title;
}

/* A part takes in those of a lower standing, as an evaluation does its forward passes. Of equals
 * the inner counts, as for the forward pass in an optimizer's closure. */
static int standing_of(enum part part)
{
    static const int standings[PART_END] = {
        [PART_FORWARD] = 1,       [PART_BACKWARD] = 1,    [PART_OPTIMIZER] = 1,
        [PART_COMMUNICATION] = 2, [PART_LOGGING] = 2,     [PART_INPUT] = 3,
        [PART_EVALUATION] = 4,    [PART_CHECKPOINT] = 5,  [PART_START_UP] = 6,
        [PART_SHUT_DOWN] = 6,     [PART_COMPILATION] = 7, [PART_GARBAGE_COLLECTION] = 8};
    return standings[part];
}

enum part part_within(enum part outer, enum part inner)
{
    /* A phase imports what it needs at its first use. */
    if (inner == PART_START_UP && part_is_phase(outer))
        return outer;
    return standing_of(inner) >= standing_of(outer) ? inner : outer;
}
