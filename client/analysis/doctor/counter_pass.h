/* Going through a few counters of all processes, at the speed of decoding. */
#pragma once

#include "schema/session/scan.h"

struct counter_sample {
    int64_t process_id;
    int64_t name_id;
    int64_t ts;
    double value;
};

typedef void counter_visitor(void *context, const struct counter_sample *sample);

/* `names` is a query for the ids of their names. First come the values that they had at the
 * window's start, as samples of that moment. The host's counters and NaN are left out. */
void counters_visit(struct reader *reader, sqlite3_stmt *names, counter_visitor *visit,
                    void *context);
