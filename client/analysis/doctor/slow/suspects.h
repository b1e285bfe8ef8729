/* What might make one loop slow: each part of its ledger, and each piece of the user's code that
 * the loop calls, with its time in all and what it adds to the slow steps. */
#pragma once

#include "client/analysis/account/account.h"

enum pattern {
    PATTERN_SCATTERED,
    PATTERN_PERIODIC,
    PATTERN_SUDDEN, /* these two last to the end */
    PATTERN_GRADUAL,
};

struct delay {
    int32_t step; /* its place in the ledger's */
    int64_t time; /* the suspect's share of that step's excess */
};

/* The slow steps to which a suspect adds. */
struct delays {
    struct delay *items;
    size_t count;
    size_t capacity;
    int64_t excess;
    int64_t of_outliers; /* those that are long enough to be noticed alone */
    struct delay worst;
    enum pattern pattern;
    int32_t first;    /* the step from which they last */
    int64_t interval; /* in steps, of periodic ones */
    int64_t usual; /* these three are a step, a slow one and a delay; of gradual ones, the latest */
    int64_t typical;
    int64_t more;
};

struct suspect {
    uint32_t site;       /* that has most of its time */
    uint32_t grown_site; /* that adds most to the slow steps */
    int64_t ts;          /* a moment at each of those */
    int64_t grown_ts;
    int64_t time; /* in the steady steps that were read */
    size_t step_count;
    int64_t longest; /* in one step */
    int32_t longest_step;
    struct delays delays;

    int64_t usual; /* its time in a step that is not slow */
    int64_t in_slow;
    int64_t in_fast;
    int64_t in_this_step;
    double claim; /* to that step's excess */
    bool has_grown;
};

/* Zeroed memory is empty. */
struct suspects {
    struct suspect *items;
    size_t count;
    size_t capacity;
    size_t read_steps; /* of the steady ones */
    int64_t read_time;
    int64_t excess; /* of all slow steps */
};

/* The ledger must be held. False if memory ran out. */
bool suspects_find(struct suspects *suspects, const struct account *account,
                   const struct ledger *ledger);

void suspects_free(struct suspects *suspects);

static inline int64_t excess_of(const struct loop_step *step)
{
    return step->period - step->phase_time - step->usual;
}

/* ---- delays.c ---- */

bool delays_add(struct delays *delays, const struct ledger *ledger, struct delay delay);

/* Once all are added. */
void delays_find_pattern(struct delays *delays, const struct ledger *ledger);

static inline bool delays_last(const struct delays *delays)
{
    return delays->pattern >= PATTERN_SUDDEN;
}
