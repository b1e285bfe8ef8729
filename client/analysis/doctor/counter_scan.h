/* Going through a few counters of all processes, at the speed of decoding. */
#pragma once

#include "client/analysis/doctor/rule.h"

struct counter_sample {
    int64_t process_id;
    int64_t name_id;
    int64_t ts;
    double value;
};

typedef void counter_visitor(void *context, const struct counter_sample *sample);

/* `names` is a query for the `name_id` of each. First come the values that they had at the
 * window's start, as samples of that moment. The host's counters and NaN are left out. */
void counters_visit(struct doctor *doctor, struct rows *names, counter_visitor *take,
                    void *context);

/* The same, but it may leave out all processes but one. */
void counters_visit_process(struct doctor *doctor, int64_t process_id, struct rows *names,
                            counter_visitor *take, void *context);

/* As the first, with NaN and the infinities. */
void counters_visit_all(struct doctor *doctor, struct rows *names, counter_visitor *take,
                        void *context);
