/* The writer's access to stored chunks. */
#pragma once

#include "schema/rows/chunk_rows.h"
#include "schema/writer/streams.h"

/* Memory that is kept from one use to the next. */
struct buffers {
    struct chunk_output output;
    size_t waiting_bytes;            /* of events in all lists, which are not yet in chunks */
    struct event_list free_lists[8]; /* empty, but with their memory */
    size_t free_list_count;
    struct event_list spare;
    struct buffer text;
};

struct stored_chunk {
    int64_t id;
    struct chunk_track track;
    int64_t first_ts;
    int64_t last_ts;
    int64_t events;
    size_t bytes;
    bool has_outline;
};

struct stored_chunks {
    struct stored_chunk *items;
    size_t count;
    size_t capacity;
    bool is_cut_short;
};

/* Starts a query for chunks_list. */
#define STORED_CHUNKS                                                                              \
    "SELECT chunk_id, process_id, thread_id, kind, outline, first_ts, last_ts, events,"            \
    " has_outline, length(data) + length(name_ids) FROM chunks"

void chunks_list(struct writer *writer, sqlite3_stmt *rows, size_t most_bytes,
                 struct stored_chunks *chunks);

/* Lists as many of those that end before the time as one step of maintenance takes on, of a share
 * or, for NULL, of all. Returns the time up to which that is all of them. */
int64_t chunks_list_oldest(struct writer *writer, const struct share *share, int64_t stage,
                           int64_t before_ts, struct stored_chunks *chunks);

void stored_chunks_free(struct stored_chunks *chunks);
void chunks_insert(struct writer *writer, const struct chunk_track *track,
                   const struct event_list *list, bool is_loose);
void chunks_remove(struct writer *writer, int64_t chunk_id);

/* Damage is an error for the first, and not for the second: a damaged chunk must still expire. */
bool chunks_decode(struct writer *writer, enum event_kind kind, struct text chunk,
                   struct event_list *list);
bool chunks_load(struct writer *writer, enum event_kind kind, int64_t chunk_id,
                 struct event_list *list);

/* Writes the list as a chunk, and empties it. */
void chunks_write(struct writer *writer, struct process_state *process, enum event_kind kind,
                  int64_t thread_id, struct event_list *list);

void chunks_write_open(struct writer *writer, const struct process_state *process,
                       enum event_kind kind, int64_t thread_id, const struct event_list *list);
