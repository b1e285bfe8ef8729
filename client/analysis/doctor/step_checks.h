/* The checks of steps, GPUs and ranks, and what they share. docs/analyses.md has their rules. */
#pragma once

#include "client/analysis/doctor/examination.h"
#include "common/clock.h"

doctor_check check_exposed_communication;
doctor_check check_gpu_idle;
doctor_check check_hang;
doctor_check check_input_bound;
doctor_check check_slow_step;
doctor_check check_straggler;

/*
 * steady_state.c. It comes first, and leaves these temporary tables. None has warm-up.
 *
 * doctor_losses  the stretches that each process's recording misses
 * doctor_steps   the steps that are whole within the window, each with its `period` up to the next
 * doctor_paces   for each process with such steps, their count, extent and median
 * doctor_norms   the same, but with the steps around the window, warm-up or not, where it has few
 * doctor_gpus    `gpu_time` over that extent, or over the window for a process without steps
 */
doctor_check steady_state_prepare;

/* SQL for whether a loss's `reason` means that events of any kind may be missing from its time. */
#define LOSS_LEAVES_HOLE                                                                           \
    "reason NOT IN ('arguments', 'bad_value', 'unmatched_end', 'name_overflow', 'threads',"        \
    " 'too_deep', 'too_many_open', 'gpu_partial', 'evicted') AND reason NOT GLOB 'import_*'"

/* The share of the window, at most 1, that a check can afford to read span by span. */
double steady_state_affordable_share(struct view *view);

/* SQL for what to call the process of a row. */
#define WHO "coalesce('rank ' || rank, 'process ' || pid, 'a process')"

/* SQL for whether a `tid` is the first thread of a row of `processes`. */
#define IS_MAIN_THREAD "coalesce(tid IN (processes.pid, own_pid), 0)"

/* A row's columns by their names. Text is empty for NULL, and for a column that it lacks. */
int64_t row_int(sqlite3_stmt *row, const char *name);
const char *row_text(sqlite3_stmt *row, const char *name);

/* Adds the columns from the one that is named on as evidence. Those before it are for the check
 * alone. */
void finding_add_row_from(struct finding *finding, sqlite3_stmt *row, const char *name);

static inline double percent(int64_t part, int64_t whole)
{
    return whole > 0 ? 100.0 * (double)part / (double)whole : 0;
}

/* step_growth.c */
struct step_place {
    int64_t process_id;
    int64_t ts;
};

/* Rows of `span`, `tid`, `more_dur`, `self_dur` and `usual_dur`: the spans whose own time in a step
 * exceeds that in another. The first is the one that grew most on the thread that leads the step.
 */
sqlite3_stmt *step_growth(struct sql *sql, struct step_place step, struct step_place usual);

#define OUTSIDE_SPANS "(outside any span)"

/* name_words.c: what a span's name says of it. */
bool name_is_input(struct text name, struct text category);
bool name_is_idle(struct text name);
