/* The streams that a session follows, and the processes that they belong to. */
#pragma once

#include "common/list.h"
#include "proto/wire/frame.h"
#include "schema/writer/gpu.h"
#include "schema/writer/memory.h"
#include "schema/writer/shares.h"
#include "schema/writer/spans.h"
#include "schema/writer/stacks.h"
#include "schema/writer/tid_threads.h"

struct process_state {
    struct list link;
    struct list streams;
    int64_t id;
    int64_t pid;
    struct share share; /* as it was last read */
    size_t cached_name_weight;
    bool has_changed;
    struct {
        int64_t first_ts; /* since when the session has followed it */
        int64_t last_ts;
        bool is_whole;       /* the session has seen every event of its life */
        int64_t last_gap_ts; /* if not, when it last missed some */
    } seen;
    struct statistics stats;
    struct point_state points;
    struct async_state async;
    struct step_progress step;
    struct memory_state memory;
    struct gpu_state gpu;
    struct stack_state stacks;
    struct tid_threads tid_threads;
};

struct stream_state {
    struct list link;
    struct process_state *process;
    struct map_key key;
    int64_t id;
    uint64_t last_sequence;
    int64_t last_ts;
    int64_t until; /* all its events before this have come */
    struct hash_map threads;
    bool has_changed;
    bool is_attached; /* the daemon has spoken of it since it was read from the file */
};

struct live_state {
    struct list processes;
    struct process_state *host; /* one of them, with no streams and no row */
    struct hash_map streams;
    struct pending_end *ends;
    size_t end_count;
    size_t end_capacity;
    size_t thread_count;
    size_t block_count;
    int64_t next_span_id;
    bool wants_gpu;
};

static inline struct map_key stream_key(struct text stream_id)
{
    struct map_key key = {0};
    memcpy(&key, stream_id.data, MIN(stream_id.size, sizeof key));
    return key;
}

#define stream_key_of(source) stream_key(text_of_bytes((source)->hello->id))

struct stream_state *stream_state_new(struct writer *writer, struct process_state *process,
                                      struct text stream_id);
struct stream_state *stream_state_for(struct writer *writer, const struct stream_source *source);
void stream_advance(struct writer *writer, struct stream_state *stream, int64_t ts);
bool stream_is_in_span(const struct stream_state *stream);

/* Without a reason, the stream is alive and only the session's part in it ends. */
void stream_close(struct writer *writer, struct stream_state *stream, const char *reason);

void streams_apply_ends_again(struct writer *writer);
void streams_close_missing(struct writer *writer, bool has_rebooted);

/* NULL unless the session is following it. */
struct process_state *process_find(struct writer *writer, int64_t id);

struct process_state *process_state_new(struct writer *writer, int64_t id, int64_t pid);
void process_store(struct writer *writer, struct process_state *process);
void processes_store(struct writer *writer);
void process_free(struct writer *writer, struct process_state *process);

/* ---- process_row.c ---- */

int64_t process_row_find_or_add(struct writer *writer, const struct stream_source *source,
                                int64_t start_ts);
void process_row_update(struct writer *writer, const struct process_state *process,
                        const Profd__Batch *batch);
void process_row_note_end(struct sql *sql, int64_t id, int wait_status);
void process_row_add_modules(struct writer *writer, const struct process_state *process,
                             Profd__Module *const *modules, size_t count, int64_t shift);

/* ---- reload.c ---- */

void writer_forget_state(struct writer *writer);
void reload_state(struct writer *writer);
