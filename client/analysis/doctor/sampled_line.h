/* The line of the user's code that a finding's time went to, from the stack samples. */
#pragma once

#include "client/analysis/doctor/rule.h"

struct sampled_time {
    int64_t process_id;
    int64_t thread_id; /* if it is 0 or has no samples, the thread that runs the loop is taken */
    struct time_range range;
    struct time_range usual; /* what a line took in this does not count; it may be empty */
};

enum line_outcome {
    NOT_SAMPLED,
    TOO_FEW_SAMPLES,
    LINE_NAMED,
};

/* If it names one, it appends such as "look at save (train.py:2), which has 3.00 s of the samples"
 * to the advice, and makes the line `where`. With any samples it sets `stacks_ts`. */
enum line_outcome finding_name_line(struct finding *finding, struct doctor *doctor,
                                    struct sampled_time time);
