/* What the rules about the host ask of a loop's ledger. */
#pragma once

#include "client/analysis/doctor/rule.h"

/* Its steady steps or, without any, its time after start-up. */
struct time_range loop_working_range(const struct account *account, const struct ledger *ledger);

/* For how much of that it waited for a DataLoader's workers, and on queues of its own. */
struct feeding {
    int64_t by_workers;
    int64_t by_queues;
};

struct feeding loop_feeding(const struct account *account, const struct ledger *ledger);

/* A loop that keeps its GPU busy all the same has lost nothing. */
bool loop_keeps_gpu_busy(struct doctor *doctor, int64_t process_id);

static inline int64_t range_length(struct time_range range)
{
    return range.from < range.to ? range.to - range.from : 0;
}
