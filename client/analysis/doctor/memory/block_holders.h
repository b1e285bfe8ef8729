/* The spans whose blocks stay in a pool. */
#pragma once

#include "client/analysis/doctor/rule.h"

struct holders {
    struct hash_map spans;
    int64_t net_blocks;
    int64_t untracked_frees;
    bool is_partial;
};

/* The caller frees `spans`. */
void holders_find(struct holders *holders, struct doctor *doctor, int64_t process_id,
                  const char *pool, struct time_range range);

void finding_add_holders(struct finding *finding, struct doctor *doctor,
                         const struct holders *holders);
