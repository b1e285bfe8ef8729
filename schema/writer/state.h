/* The writer's state, and what its files offer each other. Times here are `ts` values. */
#pragma once

#include "common/list.h"
#include "common/procfs.h"
#include "proto/frame.h"
#include "schema/args_json.h"
#include "schema/chunk_rows.h"
#include "schema/writer/writer.h"

#include <errno.h>

/* Readers of a live file hold no lock that a commit needs; anything longer is someone writing. */
enum {
    WRITER_PATIENCE_MS = 200
};

struct thread_state {
    int64_t id;
    int64_t tid;
    uint32_t name_hash;
    struct event_list spans;
    struct event_list long_spans; /* they began before `flushed_ts`, so they get their own chunk */
    struct event_list open;       /* its stack; `child_dur` counts finished children only */
    int64_t flushed_ts;
    size_t committed_depth; /* how much of `open` is in the file */
    bool open_has_changed;
    bool open_is_stored;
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

struct async_state {
    struct event_list open; /* an ended one stays until compaction, without EVENT_OPEN */
    struct hash_map latest; /* (name, id) to the index of its latest open span */
    size_t open_count;
    bool has_changed;
};

struct block {
    int64_t size;
    int64_t span_id;
};

struct memory_state {
    struct hash_map blocks;
    struct recent_map freed;
    struct hash_map pools;
    int64_t last_ts;       /* of the latest allocation or free */
    int64_t checkpoint_ts; /* `live_blocks` stands for those up to here */
    size_t chunks_since_checkpoint;
};

struct gpu_state {
    struct hash_map lanes;   /* (kind, lane) to a list of events */
    struct hash_map gpu_ids; /* by the process's number for the device */
    struct hash_map threads; /* by tid */
    bool is_known;           /* the process has a collector */
    Profd__GpuState state;
    int64_t until_ts;
};

struct process_state {
    struct list link;
    struct list streams;
    int64_t id;
    int64_t pid;
    int64_t first_ts; /* since when the session has followed it */
    int64_t last_ts;
    bool has_changed;

    /* Whether the session has seen every event of its life; if not, when it last missed some. */
    bool is_seen_whole;
    int64_t last_gap_ts;

    struct event_list events[EVENT_KIND_END];
    struct hash_map stats;
    int64_t stats_waiting_since; /* 0 if the file has no row of them */
    bool has_new_stats;
    struct hash_map held_counters;
    struct hash_map sampled; /* the daemon's counters, and the bits of their values */
    struct async_state async;
    struct recent_map flow_outs;
    struct recent_map creations; /* of threads that have not started yet */
    struct memory_state memory;
    struct gpu_state gpu;
    struct {
        bool is_open;
        bool is_inferred;
        int64_t number;
        int64_t ts; /* of the step, or of the gap after it */
    } step;
};

/* The end of a stream, which nobody would report again if its commit failed. */
struct pending_end {
    struct map_key key;
    int64_t ts;
    const char *reason;
};

struct pause {
    int64_t start;
    int64_t end;
    int64_t events;
    bool has_changed;
};

/* Losses that the writer itself causes, gathered over one batch. */
enum own_loss {
    OWN_LOSS_ARGUMENTS,
    OWN_LOSS_UNMATCHED_END,
    OWN_LOSS_TOO_MANY_OPEN,
    OWN_LOSS_COUNT,
};

struct batch_string {
    struct text text;
    uint64_t stamp; /* of the table that it was last put in, where it has this index */
    uint32_t index;
    bool is_repaired; /* then it is ours to free */
};

/* An event's arguments: a chain through `struct batch_work.next_arg`. */
struct arg_chain {
    const Profd__Thread *message;
    uint32_t base;
    uint32_t first; /* an index into the message's arguments, plus 1 */
};

struct point {
    int64_t ts;
    size_t order;
    int64_t thread_id;
    int64_t tid;
    int64_t span_id;
    uint32_t index;
    bool is_kept;      /* false in a pause or before the start */
    bool is_unordered; /* it may have overtaken what it answers */
    struct arg_chain args;
};

struct span_work {
    int64_t ts;
    int64_t dur;
    int64_t child_dur;
    int64_t id;
    uint32_t first_arg;
    uint32_t flags;
};

/* Scratch space for the batch being written. */
struct batch_work {
    const Profd__Batch *batch; /* NULL between batches */
    struct stream_state *stream;
    int64_t from_ts; /* how far the stream had come before it */
    int64_t shift;   /* from the batch's times to `ts` */
    struct batch_string *strings;
    size_t string_capacity;
    int64_t *name_ids;
    size_t name_capacity;
    uint32_t *next_arg;
    size_t arg_count;
    size_t arg_capacity;
    struct span_work *spans;
    size_t span_capacity;
    struct point *points;
    size_t point_count;
    size_t point_capacity;
    struct event_list spare;
    uint64_t last_stamp;
    struct {
        int64_t events;
        int64_t start;
        int64_t end;
    } own_losses[OWN_LOSS_COUNT];
};

/* All in bytes. */
struct space {
    int64_t budget; /* in force; 0 for none */
    int64_t file_limit;
    int64_t log_limit;
    int64_t reserve;       /* of the file, kept free for the next commits */
    int64_t outline_share; /* of the file, which the outline may keep when room is short */
    size_t step_bytes;     /* what one step of upkeep takes on */
    int64_t room;          /* in the file, when it was last measured */
    int64_t log_bytes;
    int64_t expected_bytes;    /* of the open transaction */
    int64_t last_commit_bytes; /* what it took of the log */
    bool is_log_held;          /* by a reader, so that it cannot start over */
};

struct stretches {
    int64_t detail_ts;
    int64_t outline_ts;
    int64_t crowded_until; /* the detail up to here makes commits too large for the log */
    bool has_dropped_rows; /* from before `outline_ts`, which are yet to be cleared away */
    bool is_catching_up;
};

struct name_cache {
    struct string_table keys; /* each is a category, 0xff and a name */
    int64_t *ids;
    size_t capacity;
    size_t misses_while_full;
    struct buffer key;
};

struct writer {
    struct sql sql;
    char *path;
    char boot_id[BOOT_ID_SIZE];
    int64_t clock_offset;
    int64_t start_ts;
    int64_t stop_ts;
    int64_t last_ts;
    int64_t plain_from; /* no event from here on is before the start or in a pause */
    int64_t wall_drift;
    struct pause *pauses;
    size_t pause_count;
    size_t pause_capacity;
    int64_t resumed_ts;   /* when it last started over from the file */
    int64_t follows_from; /* processes that join have nothing to tell of earlier times */
    bool is_finished;
    bool is_stopping;
    bool is_in_transaction;
    bool must_recover; /* the state could not be reloaded after a failed commit */
    bool is_short_of_space;
    bool wants_gpu;

    struct retention retention;
    struct space space;
    int64_t upkeep_resumes; /* on the monotonic clock, like the next */
    struct {
        int64_t next_start;
        struct chunk_lane next_lane;
        bool is_under_way;
    } merging;
    struct stretches reach;
    struct {
        struct hash_map known;
        int64_t new_outline_bytes; /* of names and threads, and not yet in `outline_parts` */
        int64_t quota_minute;
        int64_t quota_used;
        bool has_removed_names;
    } uses;

    int64_t next_span_id;
    struct list processes;
    struct process_state *host; /* one of them, with no streams and no row */
    struct hash_map streams;
    struct pending_end *ends;
    size_t end_count;
    size_t end_capacity;
    size_t thread_count;
    size_t block_count;
    size_t buffered_bytes;
    struct name_cache name_cache;

    struct batch_work work;
    struct event_list shelved[8]; /* empty, but with their memory */
    size_t shelved_count;
    struct chunk_output output;
    struct buffer text;

    struct writer_totals totals;
    /* What a failed commit would lose, and then has lost. It is owed until it is on record. */
    struct writer_totals uncommitted;
    int64_t uncommitted_since;
    int64_t uncommitted_from; /* how far the least advanced of its streams had come */
    struct {
        bool is_due;
        bool is_noted; /* in part, by a row that the whole will replace */
        const char *reason;
        int64_t events;
        int64_t start;
        int64_t end;
    } owed;
};

/* writer.c */
void writer_forget_state(struct writer *writer);

/* commit.c */
void writer_begin(struct writer *writer);

/* Ends the transaction, keeping nothing of it, and clears the error. */
void writer_undo(struct writer *writer);

void writer_record_loss(struct writer *writer, const struct process_state *process,
                        const char *reason, int64_t start, int64_t end, int64_t events);

/* timeline.c */
bool timeline_keeps_slowly(struct writer *writer, int64_t ts, int64_t dur);
int64_t timeline_next_recorded(const struct writer *writer, int64_t ts);
void timeline_add_pause(struct writer *writer, struct pause pause);
void timeline_store(struct writer *writer);
bool timeline_is_paused(const struct writer *writer);

/* Whether any of the event is in the session and outside its pauses. If it is in a pause, the
 * pause counts it. */
static inline bool timeline_keeps(struct writer *writer, int64_t ts, int64_t dur)
{
    return LIKELY(ts >= writer->plain_from && ts < writer->stop_ts) ||
           timeline_keeps_slowly(writer, ts, dur);
}

/* streams.c */
struct process_state *process_state_new(struct writer *writer, int64_t id, int64_t pid);
struct stream_state *stream_state_new(struct writer *writer, struct process_state *process,
                                      struct text stream_id);
struct stream_state *stream_state_for(struct writer *writer, const struct stream_source *source);
void stream_advance(struct writer *writer, struct stream_state *stream, int64_t ts);

/* Without a reason, the stream is alive and only the session's part in it ends. */
void stream_close(struct writer *writer, struct stream_state *stream, const char *reason);

void streams_apply_ends_again(struct writer *writer);
void streams_close_absent(struct writer *writer, bool has_rebooted);

void process_store(struct writer *writer, struct process_state *process);
void process_free(struct writer *writer, struct process_state *process);

/* process_row.c */
int64_t process_row_find_or_add(struct writer *writer, const struct stream_source *source,
                                int64_t start_ts);
void process_row_update(struct writer *writer, const struct process_state *process,
                        const Profd__Batch *batch);
void process_row_note_end(struct writer *writer, const struct process_state *process,
                          int wait_status);
void process_row_add_modules(struct writer *writer, const struct process_state *process,
                             Profd__Module *const *modules, size_t count, int64_t shift);

/* names.c */
int64_t writer_name_id(struct writer *writer, struct text category, struct text name);
void names_forget(struct name_cache *cache);

/* batch.c */
int64_t batch_name_id(struct writer *writer, uint32_t name);
void batch_add_args(struct writer *writer, struct event_list *list, struct arg_chain chain);
struct text batch_args_as_json(struct writer *writer, struct arg_chain chain);
void batch_note_own_loss(struct writer *writer, enum own_loss loss, int64_t ts);
void batch_work_free(struct batch_work *work);

/* spans.c */
struct thread_state *thread_state_new(struct writer *writer, struct stream_state *stream,
                                      uint64_t serial);
void spans_add_thread(struct writer *writer, const Profd__Thread *message);

/* Memory ran out, so the commit will fail and the message is a part of its loss. */
void spans_count_untaken(struct writer *writer, const struct stream_state *stream,
                         const Profd__Thread *message);

void thread_close_spans(struct writer *writer, struct process_state *process,
                        struct thread_state *thread, size_t depth, int64_t ts);
void thread_store(struct writer *writer, struct process_state *process,
                  struct thread_state *thread);
void thread_free(struct writer *writer, struct thread_state *thread);

/* points.c */
void points_add_all(struct writer *writer);

/* Appends to one of the process's lists; NULL if memory ran out. */
struct event *points_append(struct writer *writer, enum event_kind kind, const struct point *point);

void points_add_counter(struct writer *writer, const struct point *point, int64_t name_id,
                        double value);
void points_add_error(struct writer *writer, const struct point *point, const char *kind,
                      struct text message);
void points_init(struct process_state *process);

/* steps.c */
#define INFERRED_STEP_ARGS "{\"inferred\":true}"

void steps_begin(struct writer *writer, struct process_state *process, int64_t number, int64_t ts,
                 struct text args);
void steps_end(struct writer *writer, struct process_state *process, int64_t ts, bool is_seen);
void steps_store(struct writer *writer, const struct process_state *process);

/* async.c */
void async_begin(struct writer *writer, const struct point *point, int64_t name_id, uint64_t id);
void async_end(struct writer *writer, const struct point *point, int64_t name_id, uint64_t id);
void async_reindex(struct writer *writer, struct async_state *async);
void async_store(struct writer *writer, struct process_state *process);
void async_close_all(struct writer *writer, struct process_state *process, int64_t ts);

/* flows.c */
void flows_init(struct process_state *process);
void flows_out(struct writer *writer, const struct point *point, uint64_t id);
void flows_in(struct writer *writer, const struct point *point, uint64_t id);

/* births.c */
void births_init(struct process_state *process);
void births_note_creation(struct writer *writer, const struct point *point, uint64_t serial);
void births_add(struct writer *writer, const struct point *start, uint32_t stack);

/* memory.c */
void memory_init(struct memory_state *memory);

struct pool_name {
    int64_t id;
    struct text text;
};

void memory_alloc(struct writer *writer, const struct point *point, struct pool_name name,
                  uint64_t address, int64_t size);
void memory_free(struct writer *writer, const struct point *point, struct pool_name name,
                 uint64_t address);
void memory_replay(struct writer *writer, struct memory_state *memory, const struct event *event);
void memory_release(struct writer *writer, struct memory_state *memory);
void memory_hold_names(struct writer *writer, const struct memory_state *memory);

/* checkpoint.c */
void memory_checkpoint_if_due(struct writer *writer, struct process_state *process);

/* Makes sure that the process's allocations up to `ts` are no longer needed to know its blocks. */
void memory_cover(struct writer *writer, int64_t process_id, int64_t ts);
int64_t memory_covered_until(struct writer *writer, int64_t process_id);
void memory_doubt_checkpoint(struct memory_state *memory);
void memory_reload(struct writer *writer, struct process_state *process);

/* statistics.c */
void statistics_store(struct writer *writer, struct process_state *process);
void statistics_settle(struct writer *writer, struct process_state *process);
void statistics_reload(struct writer *writer, struct process_state *process);

/* gpu_records.c */
void gpu_init(struct gpu_state *gpu);
void gpu_add_records(struct writer *writer, struct process_state *process,
                     const Profd__Gpu *report);
void gpu_store(struct writer *writer, struct process_state *process);
void gpu_free(struct gpu_state *gpu);

/* gpu_status.c */
void gpu_add_report(struct writer *writer, struct process_state *process, const Profd__Gpu *report);
void gpu_close(struct writer *writer, struct process_state *process, bool has_ended);
void gpu_reload(struct writer *writer, struct process_state *process);
int64_t gpu_id_of(struct writer *writer, struct process_state *process, const Profd__Gpu *report,
                  uint32_t device);

/* gpu_threads.c */
int64_t gpu_thread_id(struct writer *writer, struct process_state *process,
                      const Profd__Gpu *report, uint32_t tid, int64_t ts);

/* Hands a thread that has emitted its first event the row that its CUDA calls gave it; 0 if none.
 */
int64_t gpu_thread_adopt(struct writer *writer, struct process_state *process, int64_t tid);

/* samples.c */
void samples_init(struct process_state *process);

/* space.c */
struct file_use {
    int64_t size;
    int64_t used;
};

enum transaction {
    TRANSACTION_USUAL,
    TRANSACTION_LOSS, /* it only puts one on record */
    TRANSACTION_END,
};

void space_set_budget(struct writer *writer, int64_t budget);
struct file_use space_measure(struct writer *writer);
void space_shrink(struct writer *writer, int64_t bytes);
void space_begin(struct writer *writer);

/* Fails with -EDEADLK if a reader keeps the log too full for it, and -EDQUOT if it is too large. */
void space_commit(struct writer *writer, enum transaction kind);

void space_note_commit(struct writer *writer, int64_t log_bytes);
void space_tend_log(struct writer *writer);
void space_empty_log(struct writer *writer);
int64_t space_expected_for(const Profd__Batch *batch);

/* upkeep.c */
void upkeep_load_reach(struct writer *writer);
void upkeep_finish(struct writer *writer);

/* uses.c */
void uses_forget(struct writer *writer);
int64_t uses_set_ahead(const struct writer *writer, int64_t ts);
void uses_note_new_name(struct writer *writer, int64_t name_id, int64_t until);
void uses_note_chunk(struct writer *writer, const struct chunk_lane *lane,
                     const struct event_list *list, int64_t last_ts);
void uses_note_error(struct writer *writer, int64_t thread_id, int64_t ts);
void uses_hold_name(struct writer *writer, int64_t name_id);

/* reload.c */
void reload_state(struct writer *writer);
