/* What the writer's files offer each other. Times here are `ts` values. */
#pragma once

#include "schema/writer/state.h"

#include <errno.h>

/* Readers of a live file hold no lock that a commit needs; anything longer is someone writing. */
enum {
    WRITER_PATIENCE_MS = 200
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
struct map_key stream_key(struct text stream_id);
struct process_state *process_state_new(struct writer *writer, int64_t id, int64_t pid);

/* NULL unless the session is following it. */
struct process_state *process_find(struct writer *writer, int64_t id);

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
int64_t writer_name_id(struct writer *writer, struct process_state *user, struct text category,
                       struct text name);

/* The same without the cache, and without noting a use. */
int64_t names_find_or_add(struct writer *writer, struct text category, struct text name);

void names_forget(struct writer *writer);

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
size_t points_expected_bytes(unsigned kind);
void points_init(struct process_state *process);

/* steps.c */
#define INFERRED_STEP_ARGS "{\"inferred\":true}"

void steps_begin(struct writer *writer, struct process_state *process, int64_t number, int64_t ts,
                 struct text args);
void steps_end(struct writer *writer, struct process_state *process, int64_t ts, bool is_seen);
void steps_take_begin(struct writer *writer, const struct point *point);
void steps_take_end(struct writer *writer, const struct point *point);
void steps_store(struct writer *writer, const struct process_state *process);

/* async.c */
void async_begin(struct writer *writer, const struct point *point);
void async_end(struct writer *writer, const struct point *point);
void async_reindex(struct writer *writer, struct async_state *async);
void async_store(struct writer *writer, struct process_state *process);
void async_close_all(struct writer *writer, struct process_state *process, int64_t ts);

/* flows.c */
void flows_init(struct process_state *process);
void flows_out(struct writer *writer, const struct point *point);
void flows_in(struct writer *writer, const struct point *point);

/* births.c */
void births_init(struct process_state *process);
void births_note_creation(struct writer *writer, const struct point *point);
void births_add(struct writer *writer, const struct point *start);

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
void memory_take_alloc(struct writer *writer, const struct point *point);
void memory_take_free(struct writer *writer, const struct point *point);
void memory_replay(struct writer *writer, struct process_state *process, const struct event *event);
void memory_release(struct writer *writer, struct memory_state *memory);
void memory_hold_names(struct writer *writer, const struct process_state *process);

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

/* truncation.c */
bool truncation_is_found(struct writer *writer);

/* rewrite.c */
void rewrite_watch_files(struct writer *writer);
bool rewrite_has_log_index(const struct writer *writer);

/* True if there is more to do. */
bool rewrite_if_needed(struct writer *writer, int64_t patience);

/* Fails if what is stored would go with the writer. */
int rewrite_before_leaving(struct writer *writer, struct failure *failure);

/* Drops a copy that is under way. */
void rewrite_end(struct writer *writer);

/* space.c */
#define PAGE_BYTES ((int64_t)4096)
#define FRAME_BYTES (PAGE_BYTES + 24) /* a page in the log */

struct file_use {
    int64_t size;
    int64_t used;
};

enum transaction {
    TRANSACTION_USUAL,
    TRANSACTION_ESSENTIAL, /* it only puts a loss or the session's end on record */
};

void space_set_budget(struct writer *writer, int64_t budget);
struct file_use space_measure(struct writer *writer);
void space_shrink(struct writer *writer, int64_t bytes);
void space_begin(struct writer *writer);

/* Fails with -EDEADLK if a held log has no room even on the disk, and -EDQUOT if it is too large.
 */
void space_commit(struct writer *writer, enum transaction kind);

void space_note_commit(struct writer *writer, int64_t log_bytes);
void space_tend_log(struct writer *writer);
void space_empty_log(struct writer *writer);
int64_t space_expected_for(const Profd__Batch *batch);
void space_expect(struct writer *writer, const Profd__Batch *batch);

/* upkeep.c */
void upkeep_load_reach(struct writer *writer);

/* After any step of expiry, with the times to which it has brought the session or a share. */
void upkeep_store_reach(struct writer *writer, int64_t detail_ts, int64_t outline_ts);

void upkeep_finish(struct writer *writer);

/* uses.c */
void uses_forget(struct writer *writer);

/* Of the batch that is being written, or of now. False if the name has expired. */
bool uses_note_name(struct writer *writer, const struct process_state *user, int64_t name_id);

void uses_note_chunk(struct writer *writer, const struct chunk_track *track,
                     const struct event_list *list, int64_t last_ts);
void uses_note_error(struct writer *writer, int64_t thread_id, int64_t ts);
void uses_hold_name(struct writer *writer, const struct process_state *user, int64_t name_id);

/* shares.c */
#define HOST_SHARE 0

/* Gives a new file, or one of format 1, its shares. */
void shares_begin(struct writer *writer);

struct share shares_join(struct writer *writer, int64_t process_id);
struct share share_read(struct writer *writer, int64_t id);
struct share share_of_process(struct writer *writer, int64_t process_id);

/* How far back the share's detail reaches. */
static inline int64_t share_detail_extent(const struct writer *writer, const struct share *share)
{
    return MAX(writer->last_ts - MAX(share->detail_ts, writer->reach.detail_ts), 0);
}

/* tallies.c */
void tallies_init(struct writer *writer);
void tallies_resume(struct writer *writer);
void tallies_carry_over_as_lost(struct writer *fresh, struct writer *old);

/* Puts what has been added to the uncommitted totals since `before` down to the stream. */
void tallies_add(struct writer *writer, const struct stream_source *source,
                 struct writer_totals before);

/* A loss that the batch being written causes to another process, as of now. */
void tallies_record_loss(struct writer *writer, const struct process_state *process,
                         const char *reason, int64_t events);

void tallies_settle(struct writer *writer, bool was_committed);
void tallies_forget(struct writer *writer, const struct stream_source *source);

/* reload.c */
void reload_state(struct writer *writer);
