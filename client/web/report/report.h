/* One page of HTML with a selection's findings, charts and tables. */
#pragma once

#include "client/analysis/analysis.h"

/* Command lines for the same sessions and processes, as far as their window. */
struct report_commands {
    const char *export;
    const char *stacks;
};

/* Appends the page. A merge of many sessions must hold DOCTOR_MARGINS. */
int report_write(struct session *session, const struct selection *selection,
                 struct report_commands commands, struct buffer *page, struct notices *notices);
