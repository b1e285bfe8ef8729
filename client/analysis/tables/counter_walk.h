/* Going through a few counters, at the speed of decoding. Failures are left in the reader. */
#pragma once

#include "schema/session/reader.h"

struct counter_sample {
    int64_t process_id;
    int64_t name_id;
    int64_t ts;
    double value;
};

typedef void counter_visitor(void *context, const struct counter_sample *sample);

/* The keys of `names` are their ids. First come the values that they had at the window's start, as
 * samples of that moment. */
void counters_walk(struct reader *reader, const struct selection *selection,
                   const struct hash_map *names, counter_visitor *take, void *context);
