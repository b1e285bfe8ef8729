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

/* The slow steps in which a suspect grew most. Each int32_t is a place in the ledger's steps. */
struct delays {
    int32_t *steps;
    size_t count;
    size_t capacity;
    int64_t excess;      /* over the usual step, as are the next two */
    int64_t of_outliers; /* those that are long enough to be noticed alone */
    int64_t most;
    int32_t worst;
    enum pattern pattern;
    int32_t first;    /* of those that last */
    int64_t interval; /* in steps, of periodic ones */
    int64_t typical;  /* the period of one; of the latest, if they are gradual */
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

    int64_t in_slow;
    int64_t in_fast;
    int64_t in_this_step;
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

static inline int64_t excess_of(const struct ledger *ledger, const struct loop_step *step)
{
    return step->period - step->phase_time - ledger->usual;
}

/* ---- delays.c ---- */

bool delays_add(struct delays *delays, const struct ledger *ledger, int32_t step);

/* Once all are added. */
void delays_find_pattern(struct delays *delays, const struct ledger *ledger);

static inline bool delays_last(const struct delays *delays)
{
    return delays->pattern >= PATTERN_SUDDEN;
}
