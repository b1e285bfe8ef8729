#include "schema/session/copy_state.h"

#include "schema/rows/redacted_rows.h"
#include "schema/rows/row_conditions.h"
#include "schema/session/counter_openings.h"
#include "schema/session/session_file.h"

#include <errno.h>

#define PAGE_BYTES 4096

enum row_kind {
    ROW_NAME,
    ROW_THREAD,
};

/* ---- Plain rows ---- */

static void insert_row(struct copy *copy, sqlite3_stmt *insert, sqlite3_stmt *row)
{
    redacted_rows_bind(copy->out, insert, row);
    sql_first_int(copy->out, insert, 0);
}

static void insert_rows(struct copy *copy, sqlite3_stmt *insert, sqlite3_stmt *rows)
{
    while (!copy->out->error && sql_next(&copy->reader->sql, rows))
        insert_row(copy, insert, rows);
    sqlite3_reset(rows);
}

#define COPY_ROWS(copy, insert, ...)                                                               \
    insert_rows(copy, SQL_QUERY((copy)->out, insert), SQL_QUERY(&(copy)->reader->sql, __VA_ARGS__))

static bool is_new(struct copy *copy, enum row_kind kind, int64_t id)
{
    size_t count = copy->copied.count;
    return id != 0 && sql_check_memory(copy->out, hash_map_put(&copy->copied, MAP_KEY(id, kind))) &&
           copy->copied.count > count;
}

/* Names are numbered as in the source, and only those that the copy uses come along. */
static void copy_name(struct copy *copy, int64_t id)
{
    if (!is_new(copy, ROW_NAME, id))
        return;
    const struct name *name = reader_name(copy->reader, id);
    /* Those that expired meanwhile all have one text, and a name must be unique. */
    SQL_RUN(copy->out,
            "INSERT INTO names (name_id, category, name) SELECT ?1, ?2, iif(EXISTS (SELECT 1 FROM"
            " names WHERE name = ?3 AND category = ?2), ?3 || ' ' || ?1, ?3)",
            sql_int(id), sql_text(name->category), sql_text(name->text));
}

void copy_thread(struct copy *copy, int64_t id)
{
    if (is_new(copy, ROW_THREAD, id))
        COPY_ROWS(
            copy,
            "INSERT INTO threads (thread_id, process_id, pid, tid, name, start_ts, end_ts,"
            " serial) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            "SELECT thread_id, process_id, pid, tid, name, start_ts, end_ts, " SERIAL_ELSEWHERE
            " FROM main.threads WHERE thread_id = ?",
            sql_int(id));
}

/* An id of 0 stands for those that the daemon samples. */
static void copy_gpus(struct copy *copy, int64_t id)
{
    COPY_ROWS(copy, "INSERT OR IGNORE INTO gpus VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
              "SELECT * FROM main.gpus WHERE iif(?1 = 0, is_sampled, gpu_id = ?1)", sql_int(id));
}

bool copy_has_process(struct copy *copy, int64_t process_id)
{
    return SQL_INT(copy->out, 0, "SELECT 1 FROM processes WHERE process_id = ?",
                   sql_int(process_id));
}

void copy_process(struct copy *copy, int64_t id)
{
    if (id == 0 || copy_has_process(copy, id))
        return;
    const struct selection *window = copy->selection;
    COPY_ROWS(copy,
              "INSERT INTO processes VALUES"
              " (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
              "SELECT * FROM main.processes WHERE process_id = ?", sql_int(id));
    COPY_ROWS(copy, "INSERT INTO gpu_status VALUES (?, ?, ?, ?, ?, NULL)",
              "SELECT process_id, pid, state, detail, until_ts FROM main.gpu_status"
              " WHERE process_id = ?",
              sql_int(id));
    COPY_ROWS(copy, "INSERT INTO modules VALUES (?, ?, ?, ?, ?, ?, ?)",
              "SELECT * FROM main.modules WHERE process_id = ? AND ts < ?", sql_int(id),
              sql_int(window->to));
    COPY_ROWS(copy, "INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
              "SELECT * FROM main.steps WHERE process_id = ?1 AND ts < ?3"
              " AND (ts >= ?2 OR ts + dur > ?2 OR open) AND ts >= coalesce((SELECT max(ts)"
              " FROM main.steps WHERE process_id = ?1 AND ts <= ?2), ?2)",
              sql_int(id), sql_int(window->from), sql_int(window->to));
    /* Of a process that has stopped stepping, only its last steps tell that it has stalled. */
    COPY_ROWS(copy, "INSERT OR IGNORE INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
              "SELECT * FROM main.steps WHERE process_id = ?1 AND NOT EXISTS (SELECT 1 FROM"
              " main.steps WHERE process_id = ?1 AND ts >= ?2) ORDER BY ts DESC LIMIT 22",
              sql_int(id), sql_int(window->from));
}

/* Calls `visit` with the id in the first column of each row whose process, in the second, is
 * wanted. */
static void visit_rows(struct copy *copy, sqlite3_stmt *rows,
                       void (*visit)(struct copy *copy, int64_t id))
{
    while (!copy->out->error && sql_next(&copy->reader->sql, rows)) {
        if (selection_has_process(copy->selection, sqlite3_column_int64(rows, 1)))
            visit(copy, sqlite3_column_int64(rows, 0));
    }
    sqlite3_reset(rows);
}

static void copy_the_living(struct copy *copy)
{
    struct sql *in = &copy->reader->sql;
    struct sql_value from = sql_int(copy->selection->from);
    struct sql_value to = sql_int(copy->selection->to);
    visit_rows(copy,
               SQL_QUERY(in,
                         "SELECT process_id, process_id FROM main.processes"
                         " WHERE start_ts < ?2 AND (end_ts IS NULL OR end_ts >= ?1)",
                         from, to),
               copy_process);
    visit_rows(copy,
               SQL_QUERY(in,
                         "SELECT thread_id, process_id FROM main.threads"
                         " WHERE start_ts < ?2 AND (end_ts IS NULL OR end_ts >= ?1)",
                         from, to),
               copy_thread);
}

void copy_error(struct copy *copy, sqlite3_stmt *row)
{
    insert_row(copy, SQL_QUERY(copy->out, "INSERT INTO errors VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"),
               row);
}

static void copy_errors(struct copy *copy)
{
    const struct selection *selection = copy->selection;
    SQL_ROWS rows =
        SQL_QUERY(&copy->reader->sql, "SELECT * FROM main.errors WHERE ts >= ? AND ts < ?",
                  sql_int(selection->from), sql_int(selection->to));
    while (!copy->out->error && sql_next(&copy->reader->sql, rows)) {
        if (selection_has_process(selection, sqlite3_column_int64(rows, ERROR_PROCESS_COLUMN)))
            copy_error(copy, rows);
    }
}

static void copy_outline_statistics(struct copy *copy)
{
    for (int64_t minute = copy->outline_minutes.from;
         copy_is_going_well(copy) &&
         (minute = SQL_INT(&copy->reader->sql, INT64_MAX,
                           "SELECT min(bucket_ts) FROM main.name_stats WHERE bucket_ts >= ?",
                           sql_int(minute))) < copy->outline_minutes.to;
         minute++) {
        SQL_ROWS rows =
            SQL_QUERY(&copy->reader->sql, "SELECT * FROM main.name_stats WHERE bucket_ts = ?",
                      sql_int(minute));
        while (!copy->out->error && sql_next(&copy->reader->sql, rows)) {
            int64_t process_id = sqlite3_column_int64(rows, 2);
            if (!copy_has_process(copy, process_id) ||
                !minutes_hold(reader_outline_minutes(copy->reader, copy->selection, process_id),
                              minute))
                continue;
            copy_name(copy, sqlite3_column_int64(rows, 1));
            /* If the source has no histograms, the last parameter stays NULL. */
            insert_row(
                copy,
                SQL_QUERY(copy->out, "INSERT INTO name_stats VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"),
                rows);
        }
    }
}

static void store_gaps(struct copy *copy)
{
    gaps_add_unread(copy->reader, copy->selection, &copy->gaps, &copy->gap_count);
    for (size_t index = 0; index < copy->gap_count; index++) {
        const struct gap *gap = &copy->gaps[index];
        if (gap_is_thinned(gap) && gap->process_id != 0) {
            copy_process(copy, gap->process_id);
            continue;
        }
        /* A row of lost samples sums up to a minute, so most windows cut one. Without its count,
         * nobody could tell a few from all. */
        bool stays_whole = gap->is_cut && gap->process_id != 0 &&
                           (loss_reason_named(gap->reason)->traits & LOSS_OF_SAMPLES);
        struct time_range time = stays_whole ? gap->whole : (struct time_range){gap->from, gap->to};
        bool is_counted = gap->events >= 0 && (!gap->is_cut || stays_whole) &&
                          (gap->process_id != 0 || !copy->selection->processes || gap->events == 0);
        copy_process(copy, gap->process_id);
        SQL_RUN(copy->out,
                "INSERT INTO losses VALUES (?1, ?2, (SELECT pid FROM processes"
                " WHERE process_id = ?5), ?3, ?4, ?5)",
                sql_int(time.from), sql_int(time.to - time.from),
                is_counted ? sql_int(gap->events) : sql_null(), sql_string(gap->reason),
                sql_int_or_null(gap->process_id));
    }
}

/* It must see the same moment as the plans do. Those that the window cuts stay whole. */
static void copy_stretches(struct copy *copy)
{
    const struct selection *window = copy->selection;
    SQL_FOR_EACH (rows, &copy->reader->sql,
                  "SELECT process_id, ts + dur, pid FROM main.losses WHERE " LOSS_IS_EXPIRY
                  " AND reason = 'thinned' AND process_id NOTNULL") {
        struct sql_value process = sql_int(sqlite3_column_int64(rows, 0));
        struct sql_value until = sql_int(sqlite3_column_int64(rows, 1));
        if (!selection_has_process(window, process.integer))
            continue;
        COPY_ROWS(
            copy,
            "INSERT INTO stretches (process_id, ts, dur, kept_for, events, worth)"
            " VALUES (?, ?, ?, ?, ?, ?)",
            "SELECT process_id, ts, iif(events, min(dur, ?4 - ts), dur), kept_for, events, worth"
            " FROM main.stretches WHERE " STRETCH_OVERLAPS("?1", "?2",
                                                           "?3") " AND (NOT events OR ?4 > ?2)",
            process, sql_int(window->from), sql_int(window->to), until);
        SQL_RUN(copy->out,
                "INSERT INTO losses SELECT min(ts), max(ts + dur) - min(ts), ?2, sum(events),"
                " 'thinned', process_id FROM stretches WHERE process_id = ?1 AND events"
                " GROUP BY process_id",
                process, sql_int_or_null(sqlite3_column_int64(rows, 2)));
    }
}

/* Only the processes that the copy has count, or it would tell an unprivileged user of other users'
 * jobs. */
static void store_retention(struct copy *copy)
{
    const struct selection *window = copy->selection;
    struct sql *out = copy->out;
    struct retained retained = copy->reader->expired_while_read != 0
                                   ? reader_retained_now(copy->reader)
                                   : copy->reader->retained;
    int64_t detail_ts = retained.detail_ts > window->from ? MIN(retained.detail_ts, window->to) : 0;
    int64_t history_ts =
        retained.history_ts > window->from ? MIN(retained.history_ts, window->to) : 0;
    int64_t own_detail_ts = SQL_INT(
        out, 0, "SELECT max(ts + dur) FROM losses WHERE reason IN ('outline_only', 'thinned')");
    int64_t own_history_ts =
        SQL_INT(out, 0, "SELECT max(ts + dur) FROM losses WHERE reason = 'outline_only'");
    if (own_detail_ts == 0 && copy->reader->expired_while_read == 0 &&
        copy->outline_minutes.from >= copy->outline_minutes.to)
        return;
    if (retained.coarse_ts > window->from)
        SQL_SET_META(out, "coarse_ts", sql_int(retained.coarse_ts));
    SQL_SET_META(out, "detail_ts", sql_int(MIN(MAX(detail_ts, own_detail_ts), window->to)));
    SQL_SET_META(out, "history_ts", sql_int(MAX(history_ts, own_history_ts)));
    SQL_SET_META(out, "first_detail_ts", sql_int(detail_ts));
    SQL_SET_META(out, "first_history_ts", sql_int(history_ts));
}

static void store_unwritten_time(struct copy *copy)
{
    const struct selection *window = copy->selection;
    int64_t from = MAX(copy->request->stored_until, window->from);
    if (copy->request->stored_until != 0 && from < window->to)
        SQL_RUN(copy->out, "INSERT INTO losses (ts, dur, reason) VALUES (?, ?, 'not_stored')",
                sql_int(from), sql_int(window->to - from));
}

/* The reason is in the words of one process, so it goes only where that process does. */
static void copy_trigger(struct copy *copy)
{
    struct sql *in = &copy->reader->sql;
    if (SQL_INT(copy->out, 0, "SELECT 1 FROM processes WHERE uid = ? AND pid = ?",
                sql_int(SQL_META(in, "trigger_uid", -1)), sql_int(SQL_META(in, "trigger_pid", -1))))
        COPY_ROWS(copy, "INSERT INTO meta VALUES (?, ?)",
                  "SELECT key, value FROM main.meta WHERE key GLOB 'trigger*'");
}

static void store_meta(struct copy *copy, const struct session_summary *source)
{
    const struct selection *window = copy->selection;
    struct sql *out = copy->out;
    COPY_ROWS(copy, "INSERT INTO meta VALUES (?, ?)",
              "SELECT key, value FROM main.meta WHERE key IN ('host', 'boot_id', 'clock_offset', "
              "'gpu_driver', 'imported')");
    COPY_ROWS(copy, "INSERT INTO wall_clock VALUES (?, ?)",
              "SELECT * FROM main.wall_clock WHERE ts <= max(?2, (SELECT min(ts) FROM"
              " main.wall_clock)) AND ts >= coalesce((SELECT max(ts) FROM main.wall_clock"
              " WHERE ts <= ?1), 0)",
              sql_int(window->from), sql_int(window->to));
    copy_trigger(copy);
    if (!window->processes && window->to >= source->last_ts)
        COPY_ROWS(copy, "INSERT INTO meta VALUES (?, ?)",
                  "SELECT key, value FROM main.meta WHERE key IN ('exit_status', 'exit_signal')");
    SQL_SET_META(out, "name", sql_string(copy->request->name));
    SQL_SET_META(out, "saved_from", sql_string(source->name));
    SQL_SET_META(out, "state", sql_string("stopped"));
    SQL_SET_META(out, "release", sql_string(PROFD_RELEASE));
    SQL_SET_META(out, "start_ts", sql_int(window->from));
    SQL_SET_META(out, "stop_ts", sql_int(window->to));
    SQL_SET_META(out, "last_ts", sql_int(window->to));
    store_retention(copy);
    for (size_t index = 0; index < copy->request->fact_count; index++)
        SQL_SET_META(out, copy->request->facts[index].key, copy->request->facts[index].value);
}

/* ---- Events ---- */

void copy_write_list(struct copy *copy, const struct chunk_track *track)
{
    struct event_list *list = &copy->list;
    if (list->count == 0)
        return;
    sql_check_memory(copy->out, event_list_sort_joined(list, track->kind));
    copy_process(copy, track->process_id);
    if (kind_traits(track->kind)->has_launch)
        copy_gpus(copy, GPU_TRACK_GPU(track->thread_id));
    else
        copy_thread(copy, track->thread_id);
    chunk_insert(&copy->chunks, track, list, false);
    struct chunk_names names = chunk_names_of(buffer_text(&copy->chunks.name_ids));
    for (int64_t id; (id = chunk_names_next(&names));)
        copy_name(copy, id);
    if (track->kind == EVENT_SPAN) {
        struct minutes minutes =
            reader_outline_minutes(copy->reader, copy->selection, track->process_id);
        size_t before = spans_first_from(list, minutes.from);
        size_t after = spans_first_from(list, minutes.to);
        sql_check_memory(
            copy->out, span_stats_add(&copy->stats, list->events, before) &&
                           span_stats_add(&copy->stats, list->events + after, list->count - after));
    }
    event_list_clear(list);
}

/* What a silent process was last known to be in is kept, even if that is before the window. */
static bool belongs(const struct selection *window, const struct loaded_chunk *chunk,
                    const struct event *event)
{
    int64_t dur = event->dur + (chunk->kind == EVENT_FLOW);
    return overlaps_window(event->ts, dur, window->from, window->to) ||
           (chunk->ref.id < 0 && event->ts < window->to);
}

static void take_chunk(struct copy *copy, const struct loaded_chunk *chunk)
{
    const struct event_list *from = &chunk->list;
    bool has_two_threads = kind_traits(chunk->kind)->has_two_threads;
    for (const struct event *event = from->events; event < from->events + from->count; event++) {
        if (!belongs(copy->selection, chunk, event))
            continue;
        sql_check_memory(copy->out, event_list_copy(&copy->list, from, event));
        copy_name(copy, kind_traits(chunk->kind)->has_launch ? event->gpu.launch_name_id : 0);
        copy_thread(copy, event->thread_id);
        copy_thread(copy, has_two_threads ? event->other_thread_id : 0);
    }
}

void copy_events(struct copy *copy, const struct plan *plan)
{
    const struct copy_request *request = copy->request;
    for (size_t index = 0; index < plan->count && copy_is_going_well(copy); index++) {
        const struct chunk_ref *ref = &plan->chunks[index];
        CLEANUP(loaded_chunk_release)
        struct loaded_chunk *chunk = plan_load(copy->reader, plan, index, false);
        if (chunk)
            take_chunk(copy, chunk);
        bool ends_process = index + 1 == plan->count || ref[1].process_id != ref->process_id;
        if (ends_process || ref[1].thread_id != ref->thread_id ||
            copy->list.count >= SMALL_CHUNK_EVENTS || chunk_is_full(&copy->list) ||
            ref[1].events >= CHUNK_EVENTS / 2)
            copy_write_list(copy,
                            &(struct chunk_track){ref->process_id, ref->thread_id, plan->kind, 0});
        if (ends_process || copy->stats.count > 64 * KIB)
            span_stats_store(copy->out, ref->process_id, &copy->stats);
        if (request->should_go_on &&
            !request->should_go_on(request->context, ++copy->chunks_done, copy->chunk_count))
            sql_fail(copy->out, -ECANCELED, "it was called off");
    }
}

static void copy_openings(struct copy *copy)
{
    CLEANUP(hash_map_free) struct hash_map openings = HASH_MAP_OF(struct counter_opening);
    counters_find_openings(copy->reader, copy->selection, &copy->plans[EVENT_COUNTER], &openings);
    MAP_FOR_EACH (const struct counter_opening, opening, &openings) {
        copy_name(copy, (int64_t)opening.key.second);
        SQL_RUN(copy->out, "INSERT INTO counter_openings VALUES (?, ?, ?, ?)",
                sql_int((int64_t)opening.key.second), sql_int((int64_t)opening.key.first),
                sql_int(opening.value->ts), sql_real(opening.value->value));
    }
}

/* ---- The whole ---- */

static void take_snapshot(struct copy *copy)
{
    SQL_ROWS pin = reader_pin(copy->reader);
    for (enum event_kind kind = EVENT_SPAN; kind < EVENT_KIND_END; kind++) {
        plan_make(copy->reader, copy->selection, kind, &PLAN_EVERYTHING, &copy->plans[kind]);
        copy->chunk_count += copy->plans[kind].count;
    }
    copy->gaps = gaps_find(copy->reader, copy->selection, &copy->gap_count);
    copy->outline_minutes = reader_outline_minutes(copy->reader, copy->selection, 0);
    copy_openings(copy);
    copy_stretches(copy);
}

static void copy_free(struct copy *copy)
{
    chunk_output_free(&copy->chunks);
    for (size_t kind = 0; kind < EVENT_KIND_END; kind++)
        plan_free(&copy->plans[kind]);
    hash_map_free(&copy->copied);
    span_stats_free(&copy->stats);
    event_list_free(&copy->list);
    free(copy->gaps);
}

int session_copy(struct reader *reader, const struct selection *selection,
                 const struct session_summary *source, const struct copy_request *request,
                 struct failure *failure)
{
    CLEANUP(copy_free)
    struct copy copy = {.reader = reader,
                        .selection = selection,
                        .request = request,
                        .out = request->out,
                        .chunks = {.sql = request->out},
                        .copied = HASH_MAP_OF(bool),
                        .stats = span_stats_new()};
    session_file_fill(copy.out);
    if (request->max_size > 0)
        sql_set_pragma(copy.out, "max_page_count",
                       CLAMP(request->max_size / PAGE_BYTES, 1, INT32_MAX));
    sql_script(copy.out, "BEGIN");
    take_snapshot(&copy);
    copy_the_living(&copy);
    if (!selection->processes)
        copy_gpus(&copy, 0);
    copy_errors(&copy);
    copy_outline_statistics(&copy);
    for (enum event_kind kind = EVENT_SPAN; kind < EVENT_KIND_END; kind++)
        copy_events(&copy, &copy.plans[kind]);
    copy_from_outside(&copy);
    store_gaps(&copy);
    store_unwritten_time(&copy);
    store_meta(&copy, source);
    sql_script(copy.out, "COMMIT");
    const struct sql *failed = reader->sql.error ? &reader->sql : copy.out;
    if (failed->error)
        *failure = failed->failure;
    return failed->error;
}
