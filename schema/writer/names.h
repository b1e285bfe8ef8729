/* The ids of a session's names, and how long names and threads are referred to. */
#pragma once

#include "schema/writer/chunks.h"

enum {
    NAME_GUESS_BITS = 14
};

struct name_cache {
    struct string_table keys; /* each is a category, 0xff and a name */
    int64_t *ids;
    size_t capacity;
    size_t weight;
    size_t refusals;
    struct buffer key;
    uint32_t guesses[1 << NAME_GUESS_BITS]; /* indexes into `keys`, which may be wrong */
};

/* The second is without the cache, and notes no reference. */
int64_t writer_name_id(struct writer *writer, struct process_state *user, struct text category,
                       struct text name);
int64_t names_find_or_add(struct writer *writer, struct text category, struct text name);
void names_forget(struct writer *writer);

/* ---- references.c ---- */

struct references {
    struct hash_map known;
    struct recent_use *recent;
    int64_t new_outline_bytes; /* of names and threads, and not yet in `outline_parts` */
    struct hash_map quotas;    /* of short-lived names, by share */
};

/* Of the batch that is being written, or of now. False if the name has expired. */
bool references_note_name(struct writer *writer, const struct process_state *user, int64_t name_id);

void references_note_outline_name(struct writer *writer, const struct share *share,
                                  int64_t name_id);
void references_note_chunk(struct writer *writer, const struct chunk_track *track,
                           const struct event_list *list, int64_t last_ts);

/* For a chunk of one thread's spans that is no outline. `name_ids` is as in its row. */
void references_note_spans(struct writer *writer, const struct process_state *process,
                           int64_t thread_id, struct text name_ids, int64_t last_ts);

void references_note_error(struct writer *writer, int64_t thread_id, int64_t ts);
void references_forget(struct writer *writer);
void references_forget_name(struct writer *writer, int64_t share_id, int64_t name_id);
int64_t references_name_bytes(int64_t size);

/* These keep what only the writer's memory refers to. */
void references_hold_name(struct writer *writer, const struct process_state *user, int64_t name_id);
void references_hold_all(struct writer *writer, const struct process_state *process, int64_t floor);
