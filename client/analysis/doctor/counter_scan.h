/* The counters that a rule chooses in SQL, in the doctor's window. */
#pragma once

#include "client/analysis/doctor/rule.h"
#include "client/analysis/tables/counter_walk.h"

/* As counters_walk. `names` is a query for the `name_id` of each. The host's counters and NaN are
 * left out. */
void counters_visit(struct doctor *doctor, struct rows *names, counter_visitor *take,
                    void *context);

/* The same, of one process. */
void counters_visit_process(struct doctor *doctor, int64_t process_id, struct rows *names,
                            counter_visitor *take, void *context);

/* As the first, with NaN and the infinities. */
void counters_visit_all(struct doctor *doctor, struct rows *names, counter_visitor *take,
                        void *context);
