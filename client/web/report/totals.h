/* Durations summed by name, in bounded memory. */
#pragma once

#include "client/web/report/parts.h"

struct sums {
    int64_t count;
    int64_t total;
    int64_t self;
    int64_t max;
};

/* When it has too many names it forgets the lighter half, and what comes back starts from zero. */
struct totals {
    struct hash_map by_name;
    struct sums all;
    bool has_forgotten;
};

#define NO_TOTALS ((struct totals){.by_name = HASH_MAP_OF(struct sums)})

void totals_add(struct totals *totals, struct sql *sql, int64_t name_id, struct sums sums);

/* The heaviest names, by total and by self time. */
void totals_write(const struct totals *totals, struct report *report, const char *key);

void totals_free(struct totals *totals);
