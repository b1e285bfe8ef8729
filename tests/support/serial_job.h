/*
 * Driving tests/programs/serial_job.c, with puppet_do, and checking what became of its spans.
 *
 *   emit N     each thread emits N more                      these answer with the number
 *   run PACE   they go on emitting, PACE between naps        of spans emitted so far
 *   await N    waits until each has emitted N more
 *   halt       ends a run
 *   flush MS, signal NUMBER, _exit STATUS
 */
#pragma once

#include "tests/support/sandbox.h"

/* With `digits` of 0 the serial is an integer. */
struct process serial_job_start(int threads, int digits);

/* Flushes until all that it emitted is acknowledged, even if that takes a reconnection. */
void serial_job_settle(struct process *job);

/* For the processes that meet the SQL condition, in the session "s": stored + lost = emitted,
 * nothing is stored twice, and the file is sound. Returns how many were lost. */
int64_t assert_accounted_for(const char *condition, int64_t emitted);

#define assert_all_stored(condition, emitted)                                                      \
    cr_assert_eq(assert_accounted_for(condition, emitted), 0)

#define WITH_PID(pid) format("pid = %d", pid)
#define ANY_PROCESS "true"

/* Starts the session "s", and a job that drops nothing and has had its first spans stored. */
struct process serial_job_start_recorded(void);
