/* What hang.c, which finds a span that is stuck, shares with stall.c, which needs none. */
#pragma once

#include "client/analysis/doctor/rule.h"

/* For a finding whose process, window and cost are set. `span` is its row of
 * doctor_hang_candidates, or NULL for a stall. It goes on with the summary, and gives the advice.
 */
void hang_add_ranks(struct doctor *doctor, struct finding *finding, const struct rows *span);
