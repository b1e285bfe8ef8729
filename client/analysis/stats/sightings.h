/* Chooses, for each thread of a process, the sample or the dump that tells where it was at a
 * moment. */
#pragma once

#include "schema/session/samples.h"

struct sighting {
    bool is_found;
    int64_t since; /* it is known to have been so from here to there, both included */
    int64_t until;
    int64_t taken_ts;
    bool is_last;          /* the thread lives on, and has no sample of the moment */
    struct sample_run run; /* without its texts and its event */
    struct buffer stack;
    struct buffer native;
};

struct sightings_request {
    int64_t process_id;
    int64_t main_tid;
    int64_t ts;
    bool takes_last_samples; /* if none reaches the moment */
    int64_t asked_ts;        /* dumps from then on were taken for this very request */
};

/* Why a process may have no samples of the moment. */
enum absence {
    ABSENCE_NO_PYTHON,
    ABSENCE_LOST,
    ABSENCE_EXPIRED, /* only the outline's sums are left */
};

enum absence sightings_find(struct reader *reader, const struct sightings_request *request,
                            void (*take)(void *context, const struct sighting *sighting),
                            void *context);
