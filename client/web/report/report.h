/* One page of HTML with a selection's findings, charts and tables. */
#pragma once

#include "client/analysis/analysis.h"

/* Appends the page. A merge of many sessions must hold DOCTOR_MARGINS. `export_command` is for
 * the same sessions and processes, but for its window and file. */
int report_write(struct session *session, const struct selection *selection,
                 const char *export_command, struct buffer *page, struct notices *notices);
