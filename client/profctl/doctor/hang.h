/* What hang.c, which finds a span that is stuck, shares with hang_ranks.c, which looks at the rest
 * of its job. */
#pragma once

#include "client/profctl/doctor/step_checks.h"

/* Adds the spans and the collectives' work that a process was in at a moment to the temporary table
 * doctor_inside. Their `age` reaches no further than `until`. */
void hang_look_inside(struct reader *reader, int64_t process_id, int64_t moment, int64_t until);

/* Takes the row of the span that is stuck. It goes on with the summary, and gives the advice. */
void hang_add_ranks(struct reader *reader, struct finding *finding, sqlite3_stmt *stuck);
