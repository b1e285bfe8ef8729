/*
 * A session that is written within the test's own process, as the daemon would, on a made-up clock.
 * Time passes in ticks. In each, a load emits one batch, which is committed and followed by
 * maintenance.
 */
#pragma once

#include "proto/shm/batch_builder.h"
#include "schema/writer/writer.h"
#include "tests/support/sandbox.h"

#define SIMULATED "./s.db"
#define SIMULATION_START (DAY)
#define SIMULATION_OFFSET (20000 * DAY)

#define SIMULATION_SUITE(name) TestSuite(name, .init = simulation_enter, .fini = simulation_leave)

struct simulated_job {
    Profd__Process process;
    Profd__Stream hello;
    struct stream_source source;
    char id[17];
    uint64_t sequence;
};

struct simulation {
    struct writer *writer;
    struct simulated_job job;
    struct batch_builder *batch;
    Profd__Stacks *stacks; /* a load may set it, for its batch */
    int64_t tick;
    int64_t now; /* the start of this tick */
    int64_t emitted;
    int64_t peak_bytes; /* of the file, its log and the log's index together */
    int failed_commits;
    bool is_maintenance_off;
};

extern struct simulation simulation;

void simulation_enter(void);
void simulation_leave(void);

/* Replaces any earlier session. */
void simulation_start(struct retention retention, int64_t tick);

/* A `load` of NULL emits nothing. */
void simulation_tick(void (*load)(void));
void simulation_run(int64_t duration, void (*load)(void));

/* Until it has nothing left to do, which must come to pass. */
void simulation_maintain(void);
void simulation_compact(void);

/* As after SIGKILL. */
void simulation_restart(void);
void simulation_finish(void);

/* How far back each stretch reaches. */
int64_t simulation_detail(void);
int64_t simulation_outline(void);

/* Like query_in, but within this process. */
const char *simulation_query(const char *sql);
int64_t simulation_int(const char *sql);

#define assert_simulated(sql, expected)                                                            \
    do {                                                                                           \
        const char *actual = simulation_query(sql);                                                \
        cr_assert_str_eq(actual, expected, "%s\n gave:     %.2000s\n expected: %s", sql, actual,   \
                         expected);                                                                \
    } while (0)

/* The file is sound, nothing refers to what is gone, and stored + missing = emitted. */
void simulation_check(void);

/* ---- For loads. Each event follows the one before on its thread. ---- */

/* A load starts on thread 1. One that `ends` lives only for the events that follow. */
void emit_on_thread(uint64_t serial, bool ends);

void emit_gap(int64_t duration);

/* These return an owner for emit_argument. Each point takes 1 ns. */
uint32_t emit_span(const char *name, int64_t duration);
uint32_t emit_point(Profd__PointKind kind, const char *name, uint64_t id, int64_t value);
void emit_counter(const char *name, double value);
void emit_error(const char *message);
void emit_argument(uint32_t owner, int64_t value);

/* Points from here to the next call are inside this span. */
void emit_span_around_points(const char *name, int64_t duration);

/* The thread must emit nothing between these two. */
int64_t emit_begin(const char *name);
void emit_end(const char *name, int64_t start);

/* Another process, which lives for this one batch. */
void simulation_brief_process(void (*load)(void));

/* Another process that lives on. Its id may be NULL. It sends before each tick, if at all. */
void simulation_add_job(struct simulated_job *job, int64_t uid, const char *id);
void simulation_send(struct simulated_job *job, void (*load)(void));
void simulation_end_job(struct simulated_job *job);

/* The same series in every session. */
int64_t simulation_random(int64_t bound);
