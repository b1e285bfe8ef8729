/* What steady growth of memory comes to: whether it is a leak at all, and whether it will kill. */
#pragma once

#include "client/analysis/doctor/rule.h"

struct leak {
    int64_t process_id;
    int64_t processes; /* that grow alike */
    int64_t bytes;
    struct time_range time; /* in which it gained those */
};

/* Compiled code takes memory, and recompilation has a finding of its own. */
bool leak_is_of_compilation(struct doctor *doctor, const struct leak *leak);

/* Says when the growth reaches the limit, and makes the finding grave if that is soon. `pool` is
 * NULL for resident memory. */
void finding_add_outlook(struct finding *finding, struct doctor *doctor, const struct leak *leak,
                         const char *pool);

/* If the job then ran out of memory, that finding takes this one over. */
void finding_yield_to_death(struct finding *finding, struct doctor *doctor, int64_t process_id);

/* Before it kills, the kernel takes back every page that it can, and a step crawls. And a line
 * that leaks takes time to do so. */
void withdraw_delays_of_growth(struct doctor *doctor);
