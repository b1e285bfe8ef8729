/* Why a process raised an error or died. */
#pragma once

#include "client/analysis/doctor/process_counters.h"

struct death {
    struct doctor *doctor;
    struct finding *finding; /* its summary already says who ended, how and when */
    int64_t process_id;
    int64_t ts;
    int exit_signal; /* both are 0 if it goes on, or they are not known */
    int exit_status;
    const char *message; /* these two are empty without an error */
    const char *traceback;
    bool is_exception;

    /* The rest is death_explain's. */
    struct process_counters counters;
    int64_t stepper_id;     /* itself, or for a worker the process whose steps it serves */
    int lost_worker_signal; /* that the message says a worker died of */
};

/* Gives the finding its cause, its place and its advice. */
void death_explain(struct death *death);

/* ---- For the files that each know some causes. True if it was one of theirs. ---- */

bool death_is_for_space(struct death *death);
bool death_is_for_memory(struct death *death);
bool death_is_at_time_limit(struct death *death);

/* These two are for when nothing says so for certain. */
bool death_is_probably_for_memory(struct death *death);
bool death_is_from_outside(struct death *death);

/* Sets the cause, and puts the headline before the summary. */
void death_conclude(struct death *death, enum cause cause, const char *headline);

/* Whether the error, or one that led to it, has one of the phrases. */
#define DEATH_SAYS(death, ...) death_says(death, (const char *const[]){__VA_ARGS__, NULL})
bool death_says(const struct death *death, const char *const *phrases);

/* Makes the line of its error, or that of its last sample, `where`, and says so. */
void death_name_line(struct death *death);
