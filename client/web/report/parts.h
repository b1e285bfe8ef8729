/*
 * The parts of a report. Each reads the selection and adds its members to the page's data.
 * Times there count from the window's start, as a JavaScript number cannot hold a `ts`.
 *
 * Every list has a limit. With the limits on text, the most that each part can add is, in kB:
 * findings 600, accounts 80, the commands 260, operations and kernels 260 each, the flame graph
 * 1,200, steps 250, ranks 650, series 900, GPUs 400, functions 180, and the rest and the page
 * itself 200.
 */
#pragma once

#include "client/web/report/data.h"
#include "client/web/report/report.h"
#include "schema/session/scan.h"

enum {
    SERIES_SLICES = 240,
    MOST_SERIES_SHOWN = 8,
};

struct report {
    struct session *session;
    struct reader *reader;
    const struct selection *selection;
    struct notices *notices;
    struct buffer data;
    int64_t from; /* these two are the selection's */
    int64_t to;
};

static inline int64_t report_slice_dur(const struct report *report)
{
    return (report->to - report->from) / SERIES_SLICES + 1;
}

/* The page before its data, and after. */
extern const char *const report_page[2];

/* Operations, the flame graph, steps and ranks, from one pass. */
void report_add_spans(struct report *report);

/* Memory, and the GPUs' own counters. */
void report_add_series(struct report *report);

void report_add_account(struct report *report, const struct account *account);
void report_add_functions(struct report *report);
void report_add_gpus(struct report *report);

/* As "rank 3", else by its name and pid, or by its host's name if it stands for a host. */
void report_add_process_label(struct report *report, const char *key, int64_t process_id);

void report_plan(struct report *report, enum event_kind kind, struct plan *plan);
