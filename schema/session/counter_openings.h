/* What a counter last showed before the selection's window. */
#pragma once

#include "schema/session/plan.h"

struct counter_opening {
    int64_t ts;
    double value;
};

/* Fills a map from (process, name) to openings, for the processes that are alive in the window. */
void counters_find_openings(struct reader *reader, const struct selection *selection,
                            const struct plan *counters, struct hash_map *openings);
