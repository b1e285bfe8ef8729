/* Telling the user what a window misses. */
#pragma once

#include "client/analysis/analysis.h"
#include "client/profctl/cli/messages.h"

/* Says what one of the gaps_report functions finds. */
static inline void say_gaps(struct reader *reader, const struct selection *selection,
                            __typeof__(gaps_report_for) *report)
{
    AUTO_NOTICES(notices);
    report(reader, selection, &notices);
    say_notices(&notices, 0);
}
