/* The line of the user's code that most likely allocates what stays, going by the samples at which
 * resident memory rose. */
#pragma once

#include "client/analysis/doctor/rule.h"

/* If one line has most of those samples, it becomes `where` and the end of the summary. Either way
 * the evidence gets the lines that have any. */
bool finding_name_growth_source(struct finding *finding, struct doctor *doctor, int64_t process_id,
                                struct time_range range);

/* Whether that would name a line. */
bool growth_has_source(struct doctor *doctor, int64_t process_id, struct time_range range);

#define ADVICE_FOR_SOURCE                                                                          \
    "find what keeps that line's results, such as a list or cache that grows each step; keep a "   \
    "number from .item() in place of a tensor"
