/*
 * A rolling session has four stretches. Before `outline_ts` all is gone. From there to `history_ts`
 * the outline is whole, from there to `detail_ts` the history, and from there on everything. A
 * chunk goes only once it has ended, so some older events linger in each stretch.
 *
 * Age moves those times on for the whole session. When room is short, the largest job pays, by
 * moving on such times of its own share.
 */
#pragma once

#include "schema/writer/chunks.h"

struct expiry {
    int64_t detail_ts;
    int64_t history_ts;
    int64_t outline_ts;
    int64_t whole_detail_ts; /* these three are the latest of the session's and any share's */
    int64_t whole_history_ts;
    int64_t whole_outline_ts;
    int64_t share_to_clean; /* its times have moved on, and it has rows to remove; 0 for none */
    bool is_crowded;        /* commits have become too large for the log */
    int64_t crowded_share;  /* whose detail is giving way for that; 0 for the session's */
    int64_t crowded_until;
    bool has_dropped_rows; /* from before `outline_ts`, which are yet to be deleted */
    bool is_catching_up;
};

/* What a step has removed of one process. A map of them is keyed by its id. */
struct removal {
    int64_t events;
    int64_t until;
};

void expiry_load(struct writer *writer);

/* After any step of expiry, with the times to which it has brought the session or a share. */
void expiry_store(struct writer *writer, int64_t detail_ts, int64_t history_ts, int64_t outline_ts);

int64_t expiry_first_part_end(struct writer *writer);
int64_t expiry_outline_bytes(struct writer *writer);

/* History has all that an outline has, so beside it the outline gets half of its usual bytes. */
int64_t expiry_outline_part(const struct writer *writer, int64_t usual_bytes);

void expiry_add_to_outline(struct writer *writer, int64_t events, int64_t bytes);

/* Bytes of names and threads that are to outlast the detail. */
void expiry_add_names(struct writer *writer, int64_t bytes);

/* Counts events of which only an outline is left, in the session's row or the process's own. */
void expiry_note_removal(struct writer *writer, int64_t process_id, struct removal removal);

/* ---- share_expiry.c ---- */

void share_note_dropped_detail(struct writer *writer, int64_t process_id, struct removal removal);

/* Before a process is removed for its share's sake. */
void share_note_eviction(struct writer *writer, const struct share *share, int64_t process_id);

/* ---- outline.c ---- */

/* Returns the bytes of outline that it has written. */
int64_t outline_replace_chunks(struct writer *writer, struct stored_chunks *chunks,
                               struct hash_map *removals);

int chunk_tracks_compare(const struct chunk_track *a, const struct chunk_track *b);
void stored_chunks_sort_by_track(struct stored_chunks *chunks);

/* Says of each sample whether it is its counter's least, greatest or last of a period, or one of
 * only `few` there. For the caller to free; NULL if memory ran out. */
bool *outline_choose_samples(struct writer *writer, const struct event_list *samples,
                             int64_t period, size_t few);

/* Keeps of each counter the least, the greatest and the last sample of each minute. Returns how
 * many it took out. */
int64_t outline_downsample(struct writer *writer, struct event_list *samples);

/* ---- expired_rows.c ---- */

/* NULL stands for the whole session. False once there is nothing left to remove. */
bool expired_rows_delete(struct writer *writer, const struct share *share,
                         struct hash_map *removals);

void removals_add(struct writer *writer, struct hash_map *removals, int64_t process_id,
                  int64_t events, int64_t until);
int64_t removals_events(const struct hash_map *removals);

/* What removed losses counted stays counted, unless the events themselves were kept. Their
 * statement ends like this. */
#define RETURNING_LOSSES " RETURNING process_id, events, reason, " LOSS_IS_FAULT

bool removals_add_losses(struct writer *writer, struct hash_map *removals, sqlite3_stmt *removed);
