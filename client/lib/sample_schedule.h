/* When to sample: once in each slot of one period, at an offset that no rhythm of the job can
 * keep step with. */
#pragma once

#include "common/clock.h"

enum {
    SAMPLE_STRATA = 32
};

struct sample_schedule {
    int64_t wanted_period;
    int64_t period;
    int64_t slot_start; /* of the first slot that has no sample yet */
    int64_t due;        /* in that slot */
    uint64_t random;
    uint8_t strata[SAMPLE_STRATA]; /* the parts of a slot; each has its turn in a random order */
    unsigned strata_left;

    /* Since the period was last fitted. */
    int64_t cpu_time;
    int64_t sample_count;
};

void sample_schedule_start(struct sample_schedule *schedule, int64_t period, int64_t now);

/* After a sample, which stands for every slot whose reading was due by then. Returns how many. */
int64_t sample_schedule_advance(struct sample_schedule *schedule, int64_t now);

/* If a sample would be more than a period late, goes on to the present slot, and returns the number
 * of those that have passed. */
int64_t sample_schedule_skip_missed(struct sample_schedule *schedule, int64_t now);

void sample_schedule_charge(struct sample_schedule *schedule, int64_t cpu_time);

/* Call it before a sample. Doubles the wanted period until samples are within their budget of CPU
 * time, and is true if that has changed the period. */
bool sample_schedule_fit_budget(struct sample_schedule *schedule);
