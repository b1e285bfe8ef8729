/*
 * What the parts of an import share. Each file is gone through twice:
 *
 *   first_pass.c  turns its events into records as they come; sorter.c puts those in order of time
 *   import.c      hands each on to spans.c, gpu.c, async.c or flows.c, which fill pending_chunks.c
 */
#pragma once

#include "client/formats/import/import.h"
#include "client/formats/import/sorter.h"
#include "client/formats/import/trace_reader.h"
#include "schema/rows/chunk_rows.h"
#include "schema/session/selection.h"

/* What a name and its category mean. */
enum role {
    ROLE_NONE,
    ROLE_OPERATOR,
    ROLE_KERNEL,
    ROLE_TRANSFER,
    ROLE_SYNC,
    ROLE_CALL,
    ROLE_LAUNCH_ARROW,
    ROLE_STEP,
    /* In profd's own traces, these three stand for rows of plain tables. */
    ROLE_OWN_STEP,
    ROLE_OWN_GAP,
    ROLE_OWN_ERROR,
};

struct known_name {
    uint32_t id;
    enum role role;
};

struct pending_chunk {
    struct chunk_track where;
    struct event_list list;
    size_t carried;                 /* spans at the front, which were open at the last chunk */
    struct imported_thread *thread; /* for spans */
    size_t bytes;
    size_t most_bytes;
};

struct stacked_span {
    int64_t end; /* INT64_MAX until a begin's end has come */
    uint32_t index;
    uint32_t held_bytes;
};

struct latest_span {
    int64_t id;
    int64_t ts;
    int64_t end;
};

struct imported_process {
    int64_t id;
    uint32_t spelling; /* this and the next two are indexes into `labels` */
    uint32_t name;
    uint32_t label;
    int64_t start_ts;
    int64_t end_ts;
    bool is_used;
    struct hash_map stats;
};

struct imported_thread {
    int64_t id;
    struct imported_process *process;
    uint32_t spelling;
    uint32_t name;
    int64_t start_ts;
    bool is_used;

    struct pending_chunk *spans;
    struct stacked_span *stack;
    size_t depth;
    size_t stack_capacity;
    int64_t skipped_begins;
    int64_t next_span_id;
    int64_t span_ids_end;
    struct latest_span latest;
    struct waiting_flow *waiting_flows; /* for the thread's next span */
    size_t waiting_count;
    size_t waiting_capacity;
};

/* The processes and threads of a trace, which its later fragments share. */
struct process_table {
    struct string_table labels;
    struct string_table process_keys;
    struct string_table thread_keys;
    struct imported_process **processes;
    struct imported_thread **threads;
    size_t process_capacity;
    size_t thread_capacity;
    uint32_t latest_thread;
    struct imported_process *host; /* of GPU work whose launch is not known */
    struct hash_map gpu_ids;
    struct buffer distributed_info;
    struct buffer devices;
    struct buffer host_name;
    int64_t base;
    bool has_several_hosts;
    bool has_opening;
};

struct name_cache {
    struct string_table keys;
    struct known_name *items;
    size_t capacity;
};

struct pending_chunks {
    struct chunk_output output;
    struct hash_map by_track;
    struct event_list spare_list;
    size_t bytes;
    size_t stat_count;
};

/* A file may have several, each with its own rank, base time and ids. */
struct imported_trace {
    int64_t first_ts;
    int64_t last_ts;
    int64_t shift; /* from its times to the session's */
    bool has_chosen_processes;
    bool has_gpu_work;
    bool is_own;
    size_t held_bytes; /* by open spans, which cannot be written */
    struct recent_map launches;
    struct recent_map flow_outs;
    struct hash_map open_async;
};

struct import {
    struct sql *sql;
    const struct notices *notices; /* for progress */
    struct import_totals totals;
    struct buffer scratch;
    struct import_problems timeless; /* of the files that had no event */
    int64_t last_process_id;
    int64_t last_thread_id;
    int64_t last_span_id;

    struct name_cache names;
    struct process_table table;
    struct sorter sorter;
    struct pending_chunks pending;

    /* Of the file in hand, and of the trace in hand. */
    struct import_problems *problems;
    struct time_range file_times;
    struct imported_trace trace;
};

#define MAX_HELD_BYTES (48 * MIB)

static inline bool import_has_memory(struct import *import, bool is_ok)
{
    return LIKELY(is_ok) || sql_check_memory(import->sql, false);
}

/* import.c. `sql` is an empty database, which is worthless after a failure; failures to write are
 * left in it. Events are sorted in `folder`. */
void import_begin(struct import *import, struct sql *sql, const char *folder,
                  const struct notices *notices);

/* Give a file without its opening text after the one that it continues. */
int import_file(struct import *import, const char *path, struct import_problems *problems,
                struct failure *failure);
struct import_totals import_finish(struct import *import, const char *name);
void import_free(struct import *import);

/* names.c */
struct known_name import_name(struct import *import, struct text category, struct text name);

/* processes.c. The index of the event's thread in `table.threads`; -1 if there can be no more. */
int64_t process_table_thread_of(struct import *import, const struct trace_event *event);
void process_table_take_metadata(struct import *import, const struct trace_event *event);

/* Only what is used gets a row. */
void mark_process_used(struct imported_process *process, int64_t ts, int64_t end);
void mark_thread_used(struct imported_thread *thread, int64_t ts, int64_t end);
int64_t process_table_gpu_id(struct import *import, int64_t device);

/* Writes the rows, and starts afresh. */
void process_table_store(struct import *import);
void process_table_free(struct process_table *table);

/* first_pass.c */
bool first_pass_take_event(struct import *import, const struct trace_event *event);

struct record_args {
    const char *at;
    size_t left;
};

static inline struct record_args record_args_of(const struct import_record *record)
{
    return (struct record_args){(const char *)(record + 1), record->arg_count};
}

/* Each argument is this, its key and its text. */
struct packed_arg {
    int64_t value; /* or the text's size */
    uint32_t key_size;
    uint32_t type;
};

static inline bool record_args_next(struct record_args *args, struct trace_arg *arg)
{
    if (args->left == 0)
        return false;
    struct packed_arg packed;
    memcpy(&packed, args->at, sizeof packed);
    const char *key = args->at + sizeof packed;
    size_t size = arg_is_text(packed.type) ? (size_t)packed.value : 0;
    *arg = (struct trace_arg){
        {key, packed.key_size}, packed.type, packed.value, {key + packed.key_size, size}};
    args->at = arg->text.data + size;
    args->left--;
    return true;
}

/* pending_chunks.c. NULL, as from the next, if memory ran out. */
struct pending_chunk *pending_chunk_find(struct import *import, enum event_kind kind,
                                         int64_t process_id, int64_t thread_id);

/* An event with the record's time, length, name and arguments. */
struct event *pending_chunk_append(struct import *import, struct pending_chunk *chunk,
                                   const struct import_record *record);

/* To the chunk's last event. */
void pending_chunk_add_args(struct import *import, struct pending_chunk *chunk,
                            const struct import_record *record);

/* Spans that are open at `ts` stay. With INT64_MAX, the statistics are written too. */
void pending_chunks_write_all(struct import *import, int64_t ts);
void pending_chunks_keep_to_budget(struct import *import, int64_t ts);
void pending_chunks_drop(struct import *import);

/* spans.c */
void spans_begin(struct import *import, struct imported_thread *thread,
                 const struct import_record *record);
void spans_end(struct import *import, struct imported_thread *thread,
               const struct import_record *record);
void spans_end_all(struct import *import, struct imported_thread *thread, int64_t ts);

void spans_forget_ended(struct imported_thread *thread, int64_t ts);

/* The innermost that is open at `ts`, or 0. */
int64_t spans_innermost_id(const struct imported_thread *thread, int64_t ts);

/* plain_rows.c. True if the record is nothing but the row. */
bool plain_rows_add(struct import *import, struct imported_thread *thread,
                    const struct import_record *record);

/* gpu.c */
void gpu_add_call(struct import *import, struct imported_thread *thread,
                  const struct import_record *record);
void gpu_add_work(struct import *import, struct imported_thread *thread,
                  const struct import_record *record);
struct recent_map gpu_new_launches(void);

/* async.c */
void async_add(struct import *import, struct imported_thread *thread,
               const struct import_record *record);

/* With a `ts` of -1, they are only freed. */
void async_end_all(struct import *import, int64_t ts);

/* flows.c */
void flows_add(struct import *import, struct imported_thread *thread,
               const struct import_record *record);

/* For a span that has just begun, and with a NULL `record` at the end of the file. */
void flows_bind_to_latest(struct import *import, struct imported_thread *thread,
                          const struct import_record *record);
struct recent_map flows_new_outs(void);
