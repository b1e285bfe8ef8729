/* What hang.c, which finds a span that is stuck, shares with stall.c, which needs none, and with
 * hang_ranks.c, which looks at the rest of the job. */
#pragma once

#include "client/analysis/doctor/step_checks.h"

/* Adds the spans and the collectives' work that a process was in at a moment to the temporary table
 * doctor_inside. Their `age` reaches no further than `until`. */
void hang_look_inside(struct reader *reader, int64_t process_id, int64_t moment, int64_t until);

/* For the jobs that are not in the temporary table doctor_hung. */
doctor_check hang_add_stalls;

/* Takes the row of the span that is stuck, or of the stall. It goes on with the summary, and gives
 * the advice. */
void hang_add_ranks(struct reader *reader, struct finding *finding, sqlite3_stmt *stuck);
