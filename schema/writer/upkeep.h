/*
 * What is done to a session's file between commits: expiring, merging and shrinking. Each step is a
 * transaction of its own, small enough for the write-ahead log, and loses nothing if it fails.
 *
 * A rolling session has three stretches. Before `outline_ts` all is gone. From there to `detail_ts`
 * the outline is whole. From there on everything is. A chunk goes only once it has ended, so some
 * older events linger in each stretch.
 *
 * Age moves those two times on for the whole session. When room is short, the largest job pays, by
 * moving on two such times of its own share.
 */
#pragma once

#include "schema/writer/chunks.h"

/* What the rows of the plain tables take, roughly, beyond their texts. */
enum {
    STEP_ROW_BYTES = 130,
    SMALL_ROW_BYTES = 60,
    PROCESS_ROW_BYTES = 400,
};

/* When room is short, an outline may keep one part in so many. */
#define OUTLINE_FRACTION 4

#define SHARE_OF(table)                                                                            \
    "(SELECT share_id FROM share_processes WHERE process_id = " table ".process_id)"

/* Each of these is a step, and returns whether it found anything to do. */

/* expiry.c */
bool expiry_thin_detail(struct writer *writer, int64_t before_ts);
bool expiry_drop_outline_part(struct writer *writer, int64_t latest_end);
bool expiry_clear_dropped(struct writer *writer);

/* share_expiry.c */
bool share_pay(struct writer *writer, int64_t id);
bool share_thin_detail(struct writer *writer, int64_t id, int64_t before_ts);
bool share_tidy(struct writer *writer);

/* sweep.c. NULL stands for the whole session. */
bool uses_sweep(struct writer *writer, const struct share *share);

/* merge.c */
bool merge_next_tracks(struct writer *writer);

/* What a step has removed of one process. A map of them is keyed by its id. */
struct gone {
    int64_t events;
    int64_t until;
};

/* thinning.c. Returns the bytes of outline that it has written. */
int64_t thin_chunks(struct writer *writer, struct stored_chunks *chunks, struct hash_map *gone);

/* clearing.c. NULL stands for the whole session. False once there is nothing left to remove. */
bool clear_dropped_rows(struct writer *writer, const struct share *share, struct hash_map *gone);

void gone_add(struct writer *writer, struct hash_map *gone, int64_t process_id, int64_t events,
              int64_t until);
int64_t gone_events(const struct hash_map *gone);

/* What removed losses counted stays counted, unless the events themselves were kept. Their
 * statement ends like this. */
#define RETURNING_LOSSES                                                                           \
    " RETURNING process_id, iif(reason IN ('arguments', 'name_overflow', 'unordered'), 0, "        \
    "events),"                                                                                     \
    " iif(" LOSS_IS_FAULT ", events, 0)"

bool gone_add_losses(struct writer *writer, struct hash_map *gone, sqlite3_stmt *removed);

/* shares.c. NULL if the whole session is to pay: it has one job, or no job is what fills it. */
struct consumer *shares_choose_payer(struct writer *writer, int64_t used);
void share_remove_if_unused(struct writer *writer, int64_t id);

/* share_expiry.c */
void share_note_thinned(struct writer *writer, int64_t process_id, struct gone gone);

/* Before a process is removed for its share's sake. */
void share_note_eviction(struct writer *writer, const struct share *share, int64_t process_id);

/* uses.c */
int64_t uses_name_bytes(int64_t size);
void uses_note_outline_name(struct writer *writer, const struct share *share, int64_t name_id);
void uses_forget_name(struct writer *writer, int64_t share_id, int64_t name_id);

/* Keeps what only the writer's memory refers to. */
void uses_hold_all(struct writer *writer, const struct process_state *process);

/* expiry.c */
int64_t expiry_first_part_end(struct writer *writer);
int64_t expiry_outline_bytes(struct writer *writer);
void expiry_add_to_outline(struct writer *writer, int64_t events, int64_t bytes);

/* merge.c. Keeps of each counter the least, the greatest and the last sample of each minute.
 * Returns how many it took out. */
int64_t counters_thin(struct writer *writer, struct event_list *samples);

/* How many rows a step may change. Each can be on a page of its own. */
static inline int64_t upkeep_row_limit(const struct writer *writer)
{
    return (int64_t)writer->space.step_bytes / 1024;
}
