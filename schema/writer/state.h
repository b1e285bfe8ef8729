/* The writer's state. Times here are `ts` values. */
#pragma once

#include "common/fair_share.h"
#include "common/list.h"
#include "common/procfs.h"
#include "proto/wire/frame.h"
#include "schema/codec/args_json.h"
#include "schema/rows/chunk_rows.h"
#include "schema/writer/writer.h"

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
    struct hash_map tracks;  /* (kind, track) to a list of events */
    struct hash_map gpu_ids; /* by the process's number for the device */
    struct hash_map threads; /* by tid */
    bool is_known;           /* the process has a collector */
    Profd__GpuState state;
    int64_t until_ts;
};

/* A job's part of the file. Its times are never earlier than the session's own. */
struct share {
    int64_t id;
    int64_t uid;
    int64_t first_ts;
    int64_t detail_ts;
    int64_t outline_ts;
    int64_t cleared_ts;
    int64_t detail_bytes;
    int64_t lasting_bytes;
};

struct process_state {
    struct list link;
    struct list streams;
    int64_t id;
    int64_t pid;
    struct share share; /* as it was last read */
    size_t cached_name_weight;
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
    bool has_status;
    int wait_status;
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
    uint64_t id;
    int64_t value;
    uint32_t name; /* the batch's */
    uint8_t kind;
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
    int64_t from_ts;     /* how far the stream had come before it */
    bool refuses_blocks; /* its process has the most of a session that has no room for more */
    int64_t shift;       /* from the batch's times to `ts` */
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
    int64_t expected_bytes; /* of the open transaction */
    int64_t largest_batch_bytes;
    int64_t last_commit_bytes; /* what it took of the log */
    bool is_log_held;          /* by a reader, so that it cannot start over */
    struct spare_disk disk;
};

struct rewrite {
    struct rewrite_status status;
    uint64_t inodes[3];
    int64_t least_size;   /* of the file, unless a commit makes it smaller */
    int64_t next_attempt; /* on the monotonic clock */

    /* While the copy is being made. */
    struct buffer path;
    int file;
    struct sql copy;
    sqlite3_backup *backup;
};

struct stretches {
    int64_t detail_ts;
    int64_t outline_ts;
    int64_t whole_detail_ts; /* these two are the latest of the session's and any share's */
    int64_t whole_outline_ts;
    int64_t untidy_share;  /* its times have moved on, and it has rows to remove; 0 for none */
    bool is_crowded;       /* commits have become too large for the log */
    int64_t crowded_share; /* whose detail is giving way for that; 0 for the session's */
    int64_t crowded_until;
    bool has_dropped_rows; /* from before `outline_ts`, which are yet to be cleared away */
    bool is_catching_up;
};

/* The shares, as they were when they were last listed. */
struct payers {
    struct consumer *all;
    size_t count;
    size_t capacity;
    size_t last_chosen;
    int64_t bytes;
    int64_t listed_ts;
};

struct name_cache {
    struct string_table keys; /* each is a category, 0xff and a name */
    int64_t *ids;
    size_t capacity;
    size_t weight;
    size_t refusals;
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
    struct rewrite rewrite;
    int64_t upkeep_resumes; /* on the monotonic clock, like the next */
    struct {
        int64_t next_start;
        struct chunk_track next_track;
        bool is_under_way;
    } merging;
    struct stretches reach;
    struct payers payers;
    struct {
        struct hash_map known;
        int64_t new_outline_bytes; /* of names and threads, and not yet in `outline_parts` */
        struct hash_map quotas;    /* of short-lived names, by share */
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
    struct hash_map tallies;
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
