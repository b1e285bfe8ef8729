/* What a window misses, in words. */
#pragma once

#include "common/notices.h"
#include "schema/rows/loss_reasons.h"
#include "schema/session/gaps.h"

/* Of the gaps that have one reason. */
struct gap_sums {
    const struct loss_reason *reason;
    int64_t events;
    int64_t duration;
    bool has_unknown;
    bool is_uncounted; /* as `events` is of more than the window */
};

struct gap_sums gaps_sum(const struct gap *gaps, size_t count, const char *reason);

/* Such as "12 events over 3 ms", or for what leaves no hole "18 stack samples within 18.3 s". */
void gap_sums_append(struct buffer *text, const struct gap_sums *sums);

/* A notice for each reason, with what would prevent it. */
void gaps_report(const struct gap *gaps, size_t count, struct notices *notices);

/* The same lines, each as "(reason): what and why". */
void gaps_describe(const struct gap *gaps, size_t count, struct string_table *sentences);

/* Finds the gaps of the selection, and reports them. */
void gaps_report_for(struct reader *reader, const struct selection *selection,
                     struct notices *notices);

/* The same for what is no finding of the doctor's: thinning, and a few stack samples. */
void gaps_report_harmless(struct reader *reader, const struct selection *selection,
                          struct notices *notices);

/* What a collector could not record at all, from the processes' properties. */
void gaps_find_in_collectors(struct reader *reader, const struct selection *selection,
                             struct string_table *sentences);
void gaps_report_collectors(struct reader *reader, const struct selection *selection,
                            struct notices *notices);

/* Once all is read: what expired meanwhile, or was passed over as damaged. */
void gaps_report_unread(struct reader *reader, const struct selection *selection,
                        struct notices *notices);
