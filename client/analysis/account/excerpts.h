/* Which parts of a history an account reads, and how much time each stands for. */
#pragma once

#include "client/analysis/account/account.h"

enum excerpt_kind {
    EXCERPT_UNUSUAL, /* it stands only for others that are whole for being unusual */
    EXCERPT_TYPICAL, /* it stands for the rest of the time until the next */
    EXCERPT_THINNED, /* the same, by a step's phases, where few typical ones are whole */
};

struct excerpt {
    struct time_range range;
    enum excerpt_kind kind;
    float weight; /* 0 if it need not be read */
};

/* In order of time, and never overlapping. Zeroed memory is empty. */
struct excerpts {
    struct excerpt *items;
    size_t count;
    size_t capacity;
};

void excerpts_choose(struct excerpts *excerpts, struct account *account,
                     const struct ledger *ledger, struct time_range range);

void excerpts_free(struct excerpts *excerpts);
