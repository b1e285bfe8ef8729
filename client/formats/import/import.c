#include "client/formats/import/state.h"

#include "client/profctl/cli/messages.h"
#include "proto/wire/wire_limits.h"
#include "schema/session/session_file.h"

/* A small file is worth the time of packing it tightly. */
#define SMALL_FILE_BYTES (16 * MIB)

enum {
    TIGHT_LEVEL = 9
};

struct import *import_begin(struct sql *sql, const char *folder)
{
    struct import *import = calloc(1, sizeof *import);
    if (!import)
        return NULL;
    *import = (struct import){.sql = sql,
                              .chunks = {.sql = sql},
                              .totals = {.start_ts = INT64_MAX},
                              .sorter = {.folder = folder},
                              .lanes = HASH_MAP_OF(struct lane_of_events *),
                              .launches = gpu_new_launches(),
                              .flow_outs = flows_new_outs(),
                              .open_async = HASH_MAP_OF(void *)};
    places_free(&import->places);
    session_file_fill(sql);
    sql_script(sql, "BEGIN");
    return import;
}

/* ---- The first pass ---- */

static void open_places(struct import *import)
{
    if (import->places.has_opening)
        places_store(import);
    import->places.has_opening = true;
}

/* A fragment goes on with the processes before it. So does a first part that comes after fragments.
 */
static void choose_places(struct import *import)
{
    if (LIKELY(import->has_chosen_places))
        return;
    import->has_chosen_places = true;
    if (import->tally->repairs[REPAIR_OPENING] == 0)
        open_places(import);
}

static bool take_event(void *import, const struct trace_event *event)
{
    choose_places(import);
    return intake_event(import, event);
}

static bool take_member(void *context, struct text key, struct text json)
{
    struct import *import = context;
    struct places *places = &import->places;
    choose_places(import);
    AUTO_BUFFER unkept = {0};
    struct buffer *kept = text_equal(key, text_of("distributedInfo"))    ? &places->distributed_info
                          : text_equal(key, text_of("deviceProperties")) ? &places->devices
                          : text_equal(key, text_of("host_name"))        ? &places->host_name
                                                                         : &unkept;
    buffer_clear(kept);
    buffer_append(kept, json.data, json.size);
    import->is_own |= text_equal(key, text_of("profd"));
    if (text_equal(key, text_of("baseTimeNanoseconds"))) {
        const char *digits = buffer_string(kept);
        long double base = strtold(digits + (digits[0] == '"'), NULL);
        bool is_in_range = base >= 0 && base < MAX_MONOTONIC_TIME;
        places->base = is_in_range ? (int64_t)base : 0;
        import->tally->skips[SKIP_TIME] += !is_in_range;
    }
    return import_has_memory(import, !kept->failed);
}

/* ---- The second ---- */

static void add_point(struct import *import, struct imported_thread *thread,
                      const struct import_record *record)
{
    bool is_instant = record->kind == RECORD_OF_INSTANT;
    struct lane_of_events *lane =
        lanes_find(import, is_instant ? EVENT_INSTANT : EVENT_COUNTER, thread->process->id, 0);
    struct event *event = lane_append(import, lane, record);
    if (event && is_instant) {
        const struct event *span = spans_innermost(thread, event->ts);
        event->thread_id = thread->id;
        event->span_id = span ? span->id : 0;
        places_use_thread(thread, event->ts, event->ts);
    } else if (event) {
        event->value = record->id;
        places_use_process(thread->process, event->ts, event->ts);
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
    struct imported_thread *thread = import->places.threads[record->thread];
    if (LIKELY(record->role < ROLE_STEP) || !plain_rows_add(import, thread, record))
        handlers[record->kind](import, thread, record);
    lanes_keep_to_budget(import, record->ts + import->shift);
}

static void choose_shift(struct import *import)
{
    import->shift = import->places.base;
    if (import->first_ts + import->shift >= 0)
        return;
    import->shift += (SECOND - 1 - import->first_ts - import->shift) / SECOND * SECOND;
    import->tally->repairs[REPAIR_NEGATIVE_TIME]++;
}

static void store_events(struct import *import)
{
    struct sorter *sorter = &import->sorter;
    import->chunks.codec.has_rounded_times = true;
    import->chunks.codec.level = sorter->bytes < SMALL_FILE_BYTES ? TIGHT_LEVEL : 0;
    sorter_sort(sorter);
    uint64_t done = 0;
    for (const struct import_record *record;
         !import->sql->error && (record = sorter_next(sorter));) {
        add_record(import, record);
        if (++done % 65536 == 0)
            progress_show("storing", done, sorter->count);
    }
    int64_t end = import->last_ts + import->shift;
    for (size_t index = 0; index < import->places.thread_keys.count; index++) {
        flows_bind_to_latest(import, import->places.threads[index], NULL);
        spans_end_all(import, import->places.threads[index], end);
    }
    async_end_all(import, end);
    lanes_write_all(import, INT64_MAX);
}

/* What was skipped has no time that can be trusted, so its row covers the file. */
static void store_skips(struct import *import, int64_t start, int64_t end)
{
    for (enum skip skip = 0; skip < SKIP_COUNT; skip++) {
        bool is_cut = skip == SKIP_CUT;
        if (import->tally->skips[skip] > 0)
            SQL_RUN(import->sql, "INSERT INTO losses VALUES (?, ?, NULL, ?, ?, NULL)",
                    sql_int(is_cut ? end : start), sql_int(is_cut ? 1 : end + 1 - start),
                    is_cut ? sql_null() : sql_int(import->tally->skips[skip]),
                    sql_string(skip_reason(skip)));
    }
}

static void forget_trace(struct import *import)
{
    async_end_all(import, -1);
    lanes_drop(import);
    sorter_free(&import->sorter);
    recent_map_free(&import->launches);
    recent_map_free(&import->flow_outs);
    import->has_chosen_places = import->has_gpu_work = import->is_own = false;
    import->held_bytes = 0;
    import->first_ts = INT64_MAX;
    import->last_ts = INT64_MIN;
}

static void store_trace(struct import *import)
{
    if (import->sorter.count == 0)
        return;
    choose_shift(import);
    store_events(import);
    import->file_start_ts = MIN(import->file_start_ts, import->first_ts + import->shift);
    import->file_end_ts = MAX(import->file_end_ts, import->last_ts + import->shift);
}

/* Each trace has its own rank, base time and ids. */
static bool take_next_trace(void *context)
{
    struct import *import = context;
    choose_places(import);
    store_trace(import);
    if (import->sql->error || import->sorter.error)
        return false;
    forget_trace(import);
    open_places(import);
    import->has_chosen_places = true;
    return true;
}

static void finish_file(struct import *import)
{
    struct import_totals *totals = &import->totals;
    store_trace(import);
    if (import->file_start_ts > import->file_end_ts) {
        for (size_t skip = 0; skip < SKIP_COUNT; skip++)
            import->timeless.skips[skip] += import->tally->skips[skip];
        return;
    }
    totals->start_ts = MIN(totals->start_ts, import->file_start_ts);
    totals->end_ts = MAX(totals->end_ts, import->file_end_ts);
    store_skips(import, import->file_start_ts, import->file_end_ts);
}

int import_file(struct import *import, const char *path, struct tally *tally,
                struct failure *failure)
{
    const struct trace_handler handler = {take_event, take_member, import, take_next_trace};
    forget_trace(import);
    import->tally = tally;
    import->file_start_ts = INT64_MAX;
    import->file_end_ts = INT64_MIN;
    int result = trace_read(path, &handler, tally, failure);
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
    places_store(import);
    totals->start_ts = MIN(totals->start_ts, totals->end_ts);
    import->tally = &import->timeless;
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

void import_free(struct import **address)
{
    struct import *import = *address;
    if (!import)
        return;
    forget_trace(import);
    places_free(&import->places);
    chunk_output_free(&import->chunks);
    event_list_free(&import->spare_list);
    string_table_free(&import->name_keys);
    buffer_free(&import->scratch);
    free(import->names);
    free(import);
}
