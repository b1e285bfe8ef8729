/* The made-up job of hour_session.c and history_session.c: what a rank does in a step, and where
 * its threads are. */
#pragma once

#include "common/clock.h"
#include "schema/writer/writer.h"

#include <string.h>

#define START SECOND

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
    bool has_slow_update;
};

struct job {
    int64_t length;
    int64_t percent; /* of the 97 ms that a plain step takes, and of each of its parts */
    int operators;   /* in each of its 177 innermost calls, each with a shape and a number */
    int names;       /* of those */
    int64_t sample_period;
    int64_t counter_period;
    int64_t commit_period;
    struct retention retention;

    /* Gives a step that has its number and start a delay, or a slow update. */
    void (*plant)(struct step *step);
};

/* The program defines it. */
extern struct job job;

static inline int64_t paced(int64_t time)
{
    return time * job.percent / 100;
}

/* Stack samples and counters aside. */
extern int64_t events_sent;

/* Returns the most bytes that the file and its log ever took. */
int64_t job_write(const char *path, const char *name);

int64_t time_of_update(void);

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
