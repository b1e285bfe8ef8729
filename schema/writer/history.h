/*
 * History, the stage between detail and outline.
 *
 * Before a process's detail ages, its time is divided into rows of `stretches`. Each is thinned, or
 * is kept whole: a step, or a second of a process that makes none. The events of a whole one have
 * chunks of their own, so that it can later be thinned too without being decoded. What every step
 * keeps is in chunks of STAGE_HISTORY.
 */
#pragma once

#include "schema/rows/worth.h"
#include "schema/session/reader.h"
#include "schema/writer/expiry.h"

/* One in so many ordinary steps is kept at first, and then every third of those, again and again.
 * Loops do things every 2, 4, 10 or 100 steps, and these stay clear of them. */
enum {
    SAMPLE_STRIDE = 17,
    SAMPLE_THINNING = 3,
};

/* It is kept until enough steps have followed to judge it. */
#define KEPT_AS_LATEST "latest"

struct verdict {
    const char *kept_for; /* a literal; NULL to thin it */
    int64_t worth;
};

/* ---- unusual_steps.c ---- */

struct judged_step {
    int64_t number;
    int64_t ts;
    int64_t dur;
    int64_t period; /* to the next one's start */
    int64_t usual;  /* 0 if it is not known */
    bool has_error;
    bool has_nan;
    bool is_settled;
    struct verdict own;
    struct verdict verdict; /* with those of its neighbours and of the other ranks */
};

struct teammate {
    int64_t process_id;
    struct share share;
    int64_t settled_ts; /* the steps that began earlier have their phases, and are not `latest` */
    int64_t judged_ts;  /* its stretches reach to here */
    int64_t end_ts;     /* INT64_MAX while it runs */
    bool has_failed;
    struct judged_step *steps; /* those to be judged, and some on each side */
    size_t count;
    size_t capacity;
    size_t first; /* of those to be judged */
};

/* The processes that keep the same steps. */
struct team {
    struct writer *writer;
    struct reader reader;
    int64_t id;
    int64_t horizon; /* the steps that begin before it are to be judged */
    struct teammate *members;
    size_t count;
    size_t capacity;
};

/* Reads the members' steps, and gives each a verdict. */
void team_judge_steps(struct team *team);

/* INT64_MAX if it has none in that time. */
int64_t team_first_error(struct team *team, int64_t from, int64_t to);

/* The last that began at or before that time; NULL for none. */
struct judged_step *teammate_step_at(const struct teammate *member, int64_t ts);

struct verdict verdict_of_sample(int64_t number);

/* ---- judgement.c ---- */

/* A step of maintenance. False if all of the chunks' time has its stretches already. */
bool judge_time_of(struct writer *writer, const struct stored_chunks *chunks);

/* ---- thinning.c ---- */

/* They are in order of track. */
void thinning_replace_chunks(struct writer *writer, struct stored_chunks *chunks);

/* ---- stretches.c ---- */

/* It lengthens the one before, if both are thinned, or if that is kept alike and began at or after
 * `since`. */
void stretch_add(struct writer *writer, const struct teammate *member, struct time_range range,
                 int64_t since, struct verdict verdict);

void stretch_note_thinned(struct writer *writer, int64_t process_id, struct time_range range,
                          int64_t events);

/* Thins one that was whole. Returns the bytes that it took. */
int64_t stretch_thin(struct writer *writer, int64_t stretch_id);

/* Removes some of those before that time, and returns the time up to which all are gone. */
int64_t stretches_expire(struct writer *writer, const struct share *share, int64_t before_ts,
                         struct hash_map *removals);

/* ---- history.c. A share of NULL stands for the whole session. ---- */

/* How far back history is to reach; 0 if the session is to have none. */
int64_t history_length(const struct writer *writer);

/* A chunk or a thinned stretch expires as a whole, so it must be short beside the history. */
int64_t history_longest_piece(const struct writer *writer, const struct share *share);

/* Thins some of the detail that ends before that time, and moves `detail_ts` on. False if there was
 * nothing to do. */
bool history_take_detail(struct writer *writer, const struct share *share, int64_t before_ts,
                         int64_t *detail_ts);

struct ending {
    struct hash_map removals;
    int64_t history_ts;
    int64_t bytes_kept;
};

/* Leaves an outline of some of the history before that time. False if there was nothing to do. */
bool history_end(struct writer *writer, const struct share *share, int64_t before_ts,
                 struct ending *ending);

/* For when room is short, and `bytes` are in use. The first gives up what can be spared before
 * history has to get shorter: the minutes of old statistics, and the whole steps that are worth
 * least. The second says whether detail has less than its part. */
bool history_thin_further(struct writer *writer, const struct share *share, int64_t bytes);
bool history_crowds_detail(struct writer *writer, const struct share *share, int64_t bytes);

/* For when no other detail is left to give way. False if there is none of them. */
bool history_thin_latest(struct writer *writer, const struct share *share);
