/* Telling the user what a window misses. */
#pragma once

#include "schema/reader/scan.h"

/* One line on standard error for each reason, with what would prevent it. */
void gaps_report(const struct gap *gaps, size_t count);

/* Finds the gaps of the reader's window, and reports them. */
void gaps_report_for(struct reader *reader);

/* What a collector could not record at all, from the processes' properties. */
void gaps_find_in_collectors(struct reader *reader, struct string_table *sentences);
void gaps_report_collectors(struct reader *reader);

/* Once all is read: what expired meanwhile, or was passed over as damaged. */
void gaps_report_unread(struct reader *reader);
