/* Who gives way when a budget that all users share is used up. */
#pragma once

#include "common/base.h"

enum {
    CONSUMER_LEVELS = 3
};

/* A part of the budget that is in use. Consumers are grouped by their first key, which is the user,
 * then by the second, which is the job, and then by the third. */
struct consumer {
    uint64_t keys[CONSUMER_LEVELS];
    int64_t amount;
    int64_t since;
    int64_t id; /* the caller's */
};

void consumers_sort(struct consumer *all, size_t count);

/* Takes the group with the largest amount at each level, and the oldest of those that are left.
 * They must be sorted. NULL if none has any amount. */
struct consumer *consumers_choose_payer(struct consumer *all, size_t count);
