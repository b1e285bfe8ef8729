/* Telling the user what a window misses. */
#pragma once

#include "schema/reader/scan.h"

/* One line on standard error for each reason, with what would prevent it. */
void gaps_report(const struct gap *gaps, size_t count);

/* Finds the gaps of the reader's window, and reports them. */
void gaps_report_for(struct reader *reader);
