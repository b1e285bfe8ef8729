/* Where a loop, and the threads and workers that feed it, waited for storage. */
#pragma once

#include "client/analysis/doctor/loop_work.h"

enum storage_use {
    STORAGE_READS, /* and looks files up */
    STORAGE_WRITES,
    STORAGE_SAVES, /* writes of checkpoints and logs, which take time on any disk */
    STORAGE_FAULTS,
    STORAGE_USES,
};

struct storage_wait {
    int64_t cost; /* to the loop */
    int64_t time; /* of all the threads that waited */
    int64_t runs;
    struct time_range extent;

    /* The line with most of it. */
    struct stack_frame frame;
    int64_t process_id;
    int64_t system_call_id;
    int64_t ts;
    bool is_of_feeder;
};

/* Zeroed memory is empty. */
struct storage_waits {
    const struct ledger *ledger;
    struct time_range judged;
    struct storage_wait by_use[STORAGE_USES];
    struct frame_table frames;
    struct string_table stack_keys; /* each has the place of what is known of that stack */
    struct waiting_stack *stacks;
    size_t stack_capacity;
};

/* The most that a loop can have lost, which is known without reading its samples again. */
int64_t storage_waits_bound(const struct account *account, const struct ledger *ledger);

void storage_waits_read(struct storage_waits *waits, struct doctor *doctor,
                        const struct ledger *ledger);

void storage_waits_free(struct storage_waits *waits);

/* Whether a loop that was judged for that range has lost enough to speak of. */
bool storage_cost_matters(int64_t cost, struct time_range judged);

/* Such as "rank 0 (pid 7) lost 3 s of 5 s to WHAT in load (data.py:3)", with its evidence. */
void finding_describe_storage_wait(struct finding *finding, struct doctor *doctor,
                                   const struct storage_waits *waits,
                                   const struct storage_wait *wait, const char *what);

/* swapping.c: whether the page faults come from a shortage of memory, and so are its finding. */
bool report_swapping(struct doctor *doctor, const struct storage_waits *waits);
