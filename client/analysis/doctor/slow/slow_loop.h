/* What the files of the rule for slow loops share. */
#pragma once

#include "client/analysis/doctor/rule.h"
#include "client/analysis/doctor/slow/suspects.h"
#include "client/analysis/stats/profile.h"

enum symptom {
    SYMPTOM_NONE,
    SYMPTOM_DELAYS, /* it makes some steps slow, or all from one on */
    SYMPTOM_SHARE,  /* it takes too much of the loop */
};

/* A suspect that is guilty. Its ledger is held. */
struct verdict {
    const struct account *account;
    const struct ledger *ledger;
    const struct suspects *among;
    const struct suspect *suspect;
    bool trains; /* a model, with PyTorch */
    enum symptom symptom;
    const struct code_site *site;
    int64_t cost;
};

/* ---- slow_bars.c ---- */

struct verdict verdict_on(const struct account *account, const struct ledger *ledger,
                          const struct suspects *among, const struct suspect *suspect);

/* ---- slow_words.c ---- */

struct finding *verdict_report(struct doctor *doctor, const struct verdict *verdict);

/* ---- beside_loop.c ---- */

/* The line at which other threads or processes are busiest. Zeroed memory is none. */
struct busy_line {
    struct profile profile; /* which has the frame's texts */
    struct stack_frame frame;
    int64_t thread_id;
    int64_t time;
    bool is_clear;   /* no other function comes near it */
    bool is_starved; /* all of them wait for a CPU for a third of their time */
};

enum beside {
    BESIDE_WORKERS,     /* the loop's child processes */
    BESIDE_PRODUCERS,   /* those, and its other threads */
    BESIDE_GIL_HOLDERS, /* its other threads, while they run */
};

void busy_line_find(struct busy_line *line, struct doctor *doctor, const struct ledger *ledger,
                    enum beside beside, struct time_range range);

void busy_line_free(struct busy_line *line);

struct restarts {
    int64_t count;
    int64_t wait; /* for input, in the steps at which workers start */
};

struct restarts restarts_of_workers(struct doctor *doctor, const struct ledger *ledger);
