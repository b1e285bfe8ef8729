#include "client/formats/import/state.h"

#include "proto/wire/wire_limits.h"
#include "schema/session/session_file.h"

/* A small file is worth the time of packing it tightly. */
#define SMALL_FILE_BYTES (16 * MIB)

enum {
    TIGHT_LEVEL = 9
};

static void forget_trace(struct import *import)
{
    async_end_all(import, -1);
    pending_chunks_drop(import);
    sorter_free(&import->sorter);
    recent_map_free(&import->trace.launches);
    recent_map_free(&import->trace.flow_outs);
    import->trace = (struct imported_trace){.first_ts = INT64_MAX,
                                            .last_ts = INT64_MIN,
                                            .launches = gpu_new_launches(),
                                            .flow_outs = flows_new_outs(),
                                            .open_async = HASH_MAP_OF(void *)};
}

void import_begin(struct import *import, struct sql *sql, const char *folder,
                  const struct notices *notices)
{
    *import = (struct import){.sql = sql,
                              .notices = notices,
                              .totals = {.start_ts = INT64_MAX},
                              .sorter = {.folder = folder},
                              .pending = {{.sql = sql}, HASH_MAP_OF(struct pending_chunk *)}};
    process_table_free(&import->table);
    session_file_fill(sql);
    sql_script(sql, "BEGIN");
}

/* ---- The first pass ---- */

static void open_processes(struct import *import)
{
    if (import->table.has_opening)
        process_table_store(import);
    import->table.has_opening = true;
}

/* A fragment goes on with the processes before it. So does a first part that comes after fragments.
 */
static void choose_processes(struct import *import)
{
    if (LIKELY(import->trace.has_chosen_processes))
        return;
    import->trace.has_chosen_processes = true;
    if (import->problems->repairs[REPAIR_OPENING] == 0)
        open_processes(import);
}

static bool take_event(void *import, const struct trace_event *event)
{
    choose_processes(import);
    return first_pass_take_event(import, event);
}

static bool take_member(void *context, struct text key, struct text json)
{
    struct import *import = context;
    struct process_table *table = &import->table;
    choose_processes(import);
    AUTO_BUFFER unkept = {0};
    struct buffer *kept = text_equal(key, text_of("distributedInfo"))    ? &table->distributed_info
                          : text_equal(key, text_of("deviceProperties")) ? &table->devices
                          : text_equal(key, text_of("host_name"))        ? &table->host_name
                                                                         : &unkept;
    buffer_clear(kept);
    buffer_append(kept, json.data, json.size);
    import->trace.is_own |= text_equal(key, text_of("profd"));
    if (text_equal(key, text_of("baseTimeNanoseconds"))) {
        const char *digits = buffer_string(kept);
        long double base = strtold(digits + (digits[0] == '"'), NULL);
        bool is_in_range = base >= 0 && base < MAX_MONOTONIC_TIME;
        table->base = is_in_range ? (int64_t)base : 0;
        import->problems->skips[LOSS_IMPORT_TIME] += !is_in_range;
    }
    return import_has_memory(import, !kept->failed);
}

/* ---- The second ---- */

static void add_point(struct import *import, struct imported_thread *thread,
                      const struct import_record *record)
{
    bool is_instant = record->kind == RECORD_OF_INSTANT;
    struct pending_chunk *chunk = pending_chunk_find(
        import, is_instant ? EVENT_INSTANT : EVENT_COUNTER, thread->process->id, 0);
    struct event *event = pending_chunk_append(import, chunk, record);
    if (event && is_instant) {
        event->thread_id = thread->id;
        event->span_id = spans_innermost_id(thread, event->ts);
        mark_thread_used(thread, event->ts, event->ts);
    } else if (event) {
        event->value = record->id;
        mark_process_used(thread->process, event->ts, event->ts);
    }
}

static void add_record(struct import *import, const struct import_record *record)
{
    static void (*const handlers[])(struct import *, struct imported_thread *,
                                    const struct import_record *) = {
        [RECORD_OF_BEGIN] = spans_begin,    [RECORD_OF_END] = spans_end,
        [RECORD_OF_SPAN] = spans_begin,     [RECORD_OF_CALL] = gpu_add_call,
        [RECORD_OF_WORK] = gpu_add_work,    [RECORD_OF_ASYNC_BEGIN] = async_add,
        [RECORD_OF_ASYNC_END] = async_add,  [RECORD_OF_ASYNC_SPAN] = async_add,
        [RECORD_OF_INSTANT] = add_point,    [RECORD_OF_COUNTER] = add_point,
        [RECORD_OF_FLOW_START] = flows_add, [RECORD_OF_FLOW_STEP] = flows_add,
        [RECORD_OF_FLOW_END] = flows_add,
    };
    struct imported_thread *thread = import->table.threads[record->thread];
    if (LIKELY(record->role < ROLE_STEP) || !plain_rows_add(import, thread, record))
        handlers[record->kind](import, thread, record);
    pending_chunks_keep_to_budget(import, record->ts + import->trace.shift);
}

static void choose_shift(struct import *import)
{
    import->trace.shift = import->table.base;
    if (import->trace.first_ts + import->trace.shift >= 0)
        return;
    import->trace.shift +=
        (SECOND - 1 - import->trace.first_ts - import->trace.shift) / SECOND * SECOND;
    import->problems->repairs[REPAIR_NEGATIVE_TIME]++;
}

static void store_events(struct import *import)
{
    struct sorter *sorter = &import->sorter;
    import->pending.output.codec.has_rounded_times = true;
    import->pending.output.codec.level = sorter->bytes < SMALL_FILE_BYTES ? TIGHT_LEVEL : 0;
    sorter_sort(sorter);
    uint64_t done = 0;
    for (const struct import_record *record;
         !import->sql->error && (record = sorter_next(sorter));) {
        add_record(import, record);
        if (++done % 65536 == 0)
            notices_progress(import->notices, "storing", done, sorter->count);
    }
    int64_t end = import->trace.last_ts + import->trace.shift;
    for (size_t index = 0; index < import->table.thread_keys.count; index++) {
        flows_bind_to_latest(import, import->table.threads[index], NULL);
        spans_end_all(import, import->table.threads[index], end);
    }
    async_end_all(import, end);
    pending_chunks_write_all(import, INT64_MAX);
}

/* What was skipped has no time that can be trusted, so its row covers the file. */
static void store_skips(struct import *import, int64_t start, int64_t end)
{
    for (const struct skip *skip = import_skips; skip->reason != LOSS_REASON_COUNT; skip++) {
        bool is_cut = skip->reason == LOSS_IMPORT_CUT;
        int64_t count = import->problems->skips[skip->reason];
        if (count > 0)
            SQL_RUN(import->sql, "INSERT INTO losses VALUES (?, ?, NULL, ?, ?, NULL)",
                    sql_int(is_cut ? end : start), sql_int(is_cut ? 1 : end + 1 - start),
                    is_cut ? sql_null() : sql_int(count),
                    sql_string(loss_reasons[skip->reason].name));
    }
}

static void store_trace(struct import *import)
{
    if (import->sorter.count == 0)
        return;
    choose_shift(import);
    store_events(import);
    import->file_times.from =
        MIN(import->file_times.from, import->trace.first_ts + import->trace.shift);
    import->file_times.to = MAX(import->file_times.to, import->trace.last_ts + import->trace.shift);
}

static bool take_next_trace(void *context)
{
    struct import *import = context;
    choose_processes(import);
    store_trace(import);
    if (import->sql->error || import->sorter.error)
        return false;
    forget_trace(import);
    open_processes(import);
    import->trace.has_chosen_processes = true;
    return true;
}

static void finish_file(struct import *import)
{
    struct import_totals *totals = &import->totals;
    store_trace(import);
    if (import->file_times.from > import->file_times.to) {
        for (size_t skip = 0; skip < LOSS_REASON_COUNT; skip++)
            import->timeless.skips[skip] += import->problems->skips[skip];
        return;
    }
    totals->start_ts = MIN(totals->start_ts, import->file_times.from);
    totals->end_ts = MAX(totals->end_ts, import->file_times.to);
    store_skips(import, import->file_times.from, import->file_times.to);
}

int import_file(struct import *import, const char *path, struct import_problems *problems,
                struct failure *failure)
{
    const struct trace_handler handler = {take_event, take_member, import, take_next_trace,
                                          import->notices};
    forget_trace(import);
    import->problems = problems;
    import->file_times = NO_TIME;
    int result = trace_read(path, &handler, problems, failure);
    if (result == 0)
        finish_file(import);
    if (import->sorter.error)
        return FAIL(failure, import->sorter.error, "cannot sort its events in %s: %s",
                    import->sorter.folder, strerror(-import->sorter.error));
    return result;
}

struct import_totals import_finish(struct import *import, const char *name)
{
    struct sql *sql = import->sql;
    struct import_totals *totals = &import->totals;
    forget_trace(import);
    process_table_store(import);
    totals->start_ts = MIN(totals->start_ts, totals->end_ts);
    import->problems = &import->timeless;
    store_skips(import, totals->start_ts, totals->end_ts);
    SQL_RUN(sql, "UPDATE errors SET (pid, tid) = (SELECT pid, tid FROM threads"
                 " WHERE threads.thread_id = errors.thread_id)");
    SQL_SET_META(sql, "name", sql_string(name));
    SQL_SET_META(sql, "state", sql_string("stopped"));
    SQL_SET_META(sql, "release", sql_string(PROFD_RELEASE));
    SQL_SET_META(sql, "imported", sql_int(1));
    SQL_SET_META(sql, "start_ts", sql_int(totals->start_ts));
    /* A window leaves out its own end. */
    SQL_SET_META(sql, "stop_ts", sql_int(totals->end_ts + 1));
    SQL_SET_META(sql, "last_ts", sql_int(totals->end_ts + 1));
    sql_script(sql, "COMMIT");
    return *totals;
}

void import_free(struct import *import)
{
    forget_trace(import);
    process_table_free(&import->table);
    chunk_output_free(&import->pending.output);
    event_list_free(&import->pending.spare_list);
    string_table_free(&import->names.keys);
    buffer_free(&import->scratch);
    free(import->names.items);
}
