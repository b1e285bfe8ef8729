/* Asynchronous work fails far from where the failure shows. This follows flows back to it. */
#pragma once

#include "client/analysis/doctor/process_checks.h"

/* For the span in which something went wrong at `ts`: adds to the summary and the evidence what it
 * waited for, or what had started it. True if it was a wait. */
bool finding_add_awaited_work(struct finding *finding, struct view *view, int64_t span_id,
                              int64_t ts);
