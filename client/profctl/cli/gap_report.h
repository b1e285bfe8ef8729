/* Telling the user what a window misses. */
#pragma once

#include "schema/session/scan.h"

/* What happened and, after a semicolon, any remedy. */
const char *gap_explain(const char *reason);

/* Of the gaps that have one reason. */
struct gap_sums {
    int64_t events;
    int64_t duration;
    bool has_unknown;
    bool is_uncounted; /* as `events` is of more than the window */
};

struct gap_sums gaps_sum(const struct gap *gaps, size_t count, const char *reason);

/* Such as "12 events over 3 ms". */
void gap_sums_append(struct buffer *text, const struct gap_sums *sums);

/* One line on standard error for each reason, with what would prevent it. */
void gaps_report(const struct gap *gaps, size_t count);

/* The same lines, each as "(reason): what and why". */
void gaps_describe(const struct gap *gaps, size_t count, struct string_table *sentences);

/* Finds the gaps of the reader's window, and reports them. */
void gaps_report_for(struct reader *reader);

/* What a collector could not record at all, from the processes' properties. */
void gaps_find_in_collectors(struct reader *reader, struct string_table *sentences);
void gaps_report_collectors(struct reader *reader);

/* Once all is read: what expired meanwhile, or was passed over as damaged. */
void gaps_report_unread(struct reader *reader);
