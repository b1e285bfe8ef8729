/* One page of HTML with a selection's findings, charts and tables. */
#pragma once

#include "client/analysis/analysis.h"

struct report_request {
    const char
        *export_command; /* for the same sessions and processes, but for its window and file */
    bool is_narrowed;    /* as session_enable_sql takes it */
};

/* Appends the page. A merge of many sessions must hold DOCTOR_MARGINS. */
int report_write(struct session *session, const struct selection *selection,
                 struct report_request request, struct buffer *page, struct notices *notices);
