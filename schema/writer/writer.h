/*
 * Writes one session from the batches of any number of streams.
 *
 * Only writer_commit and writer_finish report errors. When either fails, the work since the last
 * commit is rolled back and becomes a counted loss, and the writer carries on.
 *
 * Times given here are nanoseconds of the host's CLOCK_MONOTONIC.
 */
#pragma once

#include "common/failure.h"
#include "proto/profd.pb-c.h"

#define WRITER_NEVER INT64_MAX

/* Which processes a session is for. The writer only stores it, so that it survives a restart. */
struct session_filter {
    int64_t pid;
    int64_t pid_start_tick;
    char job[1025];
    char run_token[65];
};

struct session_settings {
    struct session_filter filter;
    int64_t start;
    int64_t stop;
    bool is_paused;
};

struct session_clock {
    const char *boot_id;
    int64_t now;
    int64_t offset; /* from the host's monotonic clock to the Unix epoch */
};

/* A stream, with what the daemon knows of it for itself. */
struct stream_source {
    const Profd__Stream *hello;
    int64_t pid;
    int64_t parent_pid;
    int64_t uid;
    const char *user;
    int64_t connected;
};

struct stream_end {
    int64_t time;       /* 0 if nothing is known after its last batch */
    const char *reason; /* a literal */
    bool is_whole;
    int64_t noticed;
};

struct writer_totals {
    uint64_t events;
    uint64_t lost;
};

struct writer;

int writer_create(const char *path, const char *name, const struct session_settings *settings,
                  const struct session_clock *clock, struct writer **result,
                  struct failure *failure);

/* Carries on with a session that a daemon left unfinished. -EALREADY if it is finished. */
int writer_resume(const char *path, const struct session_clock *clock,
                  struct session_settings *settings, struct writer **result,
                  struct failure *failure);

/* Drops what is not committed. */
void writer_free(struct writer *writer);

void writer_add_stream(struct writer *writer, const struct stream_source *source);

/* The batch must have passed batch_check. One that was stored before is ignored. */
void writer_add_batch(struct writer *writer, const struct stream_source *source,
                      const Profd__Batch *batch);

void writer_end_stream(struct writer *writer, const struct stream_source *source,
                       const struct stream_end *end);

void writer_set_paused(struct writer *writer, bool is_paused, int64_t time);

/* Nothing at or after this time is stored. It can only move earlier. */
void writer_stop_at(struct writer *writer, int64_t time);

/* Notes that the session has lasted until `time`, and returns that as a `ts`. */
int64_t writer_advance(struct writer *writer, int64_t time);

/* Notes what the wall clock shows, if it has moved against the session's own. */
void writer_sample_wall_clock(struct writer *writer, int64_t time, int64_t wall_time);

bool writer_has_uncommitted(const struct writer *writer);
int writer_commit(struct writer *writer, struct failure *failure);

/* Closes what is open and makes the file stand alone. Call it again after a failure. -EAGAIN means
 * that all is stored, but a reader keeps the file in WAL mode for now. */
int writer_finish(struct writer *writer, struct failure *failure);

struct writer_totals writer_totals(const struct writer *writer);
