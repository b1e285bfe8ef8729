#include "client/analysis/top/snapshot.h"

#include "client/analysis/doctor/doctor.h"
#include "client/analysis/stats/statistics.h"
#include "client/analysis/tables/session_sql.h"
#include "client/analysis/top/whereabouts.h"
#include "common/redact.h"
#include "schema/session/scan.h"

enum {
    STEPS_IN_MEAN = 10
};

enum process_column {
    COLUMN_ID,
    COLUMN_PID,
    COLUMN_RANK,
    COLUMN_JOB,
    COLUMN_NAME,
    COLUMN_LAST_TS,
    COLUMN_HAS_ENDED,
    COLUMN_HAS_STATUS,
};

const char *process_state_name(enum process_state state)
{
    static const char *const names[] = {"ended",          "running", "failed",
                                        "ended abruptly", "silent",  "stuck"};
    return names[state];
}

static void keep_text(struct reader *reader, struct buffer *kept, struct text text)
{
    buffer_append(kept, text.data, text.size);
    sql_check_memory(&reader->sql, !kept->failed);
}

/* Returns when the latest step began. */
static int64_t find_steps(struct reader *reader, const struct selection *window,
                          struct top_process *process)
{
    SQL_ROWS rows = SQL_QUERY(&reader->sql,
                              "SELECT step, ts, dur, NOT open AND ts + dur <= ?2 FROM main.steps"
                              " WHERE process_id = ?1 AND ts < ?2 ORDER BY ts DESC",
                              sql_int(process->id), sql_int(window->to));
    int64_t latest_ts = INT64_MIN;
    int64_t total = 0;
    int64_t count = 0;
    while (count < STEPS_IN_MEAN && sql_next(&reader->sql, rows)) {
        int64_t ts = sqlite3_column_int64(rows, 1);
        int64_t dur = sqlite3_column_int64(rows, 2);
        if (latest_ts == INT64_MIN) {
            latest_ts = ts;
            process->step = sqlite3_column_int64(rows, 0);
        }
        if (!sqlite3_column_int(rows, 3))
            continue;
        if (count > 0 && ts + dur <= window->from)
            break;
        total = saturating_add(total, dur);
        count++;
    }
    process->step_time = total / MAX(count, 1);
    return latest_ts;
}

static bool is_main_thread(struct reader *reader, int64_t process_id, int64_t thread_id)
{
    return reader_tid(reader, thread_id) == reader_pid(reader, process_id);
}

/* The innermost span of the main thread, or of the first thread that is in one. The plan is of the
 * spans of all processes. Its name goes into the process, and is NULL if there is no such span. */
static struct running_span find_span(struct reader *reader, const struct plan *spans,
                                     struct top_process *process, int64_t moment)
{
    struct running_span found = {process->id, .ts = moment, .moment = moment};
    int64_t name_id = 0;
    int64_t depth = 0;
    for (size_t index = 0; index < spans->count; index++) {
        const struct chunk_ref *ref = &spans->chunks[index];
        if (ref->process_id != process->id || ref->first_ts > moment || ref->last_ts < moment ||
            (name_id != 0 && ref->thread_id != found.thread_id &&
             !is_main_thread(reader, process->id, ref->thread_id)))
            continue;
        CLEANUP(loaded_chunk_release)
        struct loaded_chunk *chunk = plan_load(reader, spans, index, false);
        for (size_t at = 0; chunk && at < chunk->list.count; at++) {
            const struct event *span = &chunk->list.events[at];
            if (!span_is_running_at(span, moment) ||
                (ref->thread_id == found.thread_id && span->depth < depth))
                continue;
            found.thread_id = ref->thread_id;
            found.ts = span->ts;
            name_id = span->name_id;
            depth = span->depth;
        }
    }
    if (name_id != 0) {
        keep_text(reader, &process->span, reader_name(reader, name_id)->text);
        found.name = found.innermost = buffer_string(&process->span);
    }
    return found;
}

static bool is_stuck(struct session *session, struct running_span span)
{
    span.is_on_main_thread = is_main_thread(&session->reader, span.process_id, span.thread_id);
    span.is_collective = strcmp(span.name, RENDEZVOUS_SPAN) == 0 ||
                         SQL_INT(&session->reader.sql, 0,
                                 "SELECT 1 FROM collectives(?1 - 1, ?1) WHERE process_id = ? AND "
                                 "thread_id = ? AND ts = ?",
                                 sql_int(span.moment), sql_int(span.process_id),
                                 sql_int(span.thread_id), sql_int(span.ts));
    return doctor_finds_stuck(session, &span);
}

static void judge_living(struct session *session, const struct selection *window,
                         struct top_process *process, struct running_span span, int64_t step_ts)
{
    int64_t silence = window->to - span.moment;
    struct stall stall;
    if (silence > TOP_WINDOW) {
        process->state = PROCESS_SILENT;
        process->trouble_dur = silence;
    } else if (span.name && span.moment - TOP_WINDOW > MAX(span.ts, step_ts) &&
               is_stuck(session, span)) {
        process->state = PROCESS_STUCK;
        process->trouble_dur = process->span_age;
    } else if (doctor_finds_stall(session, window, process->id, &stall)) {
        process->state = PROCESS_STUCK;
        process->trouble_dur = stall.until - stall.since;
    }
}

static void describe_process(struct session *session, const struct selection *window,
                             const struct plan *spans, sqlite3_stmt *row,
                             struct top_process *process)
{
    struct reader *reader = &session->reader;
    int64_t moment = MIN(sqlite3_column_int64(row, COLUMN_LAST_TS), window->to);
    *process = (struct top_process){.id = sqlite3_column_int64(row, COLUMN_ID),
                                    .pid = label_in_column(row, COLUMN_PID),
                                    .rank = label_in_column(row, COLUMN_RANK),
                                    .step = NO_LABEL,
                                    .gpu_share = -1,
                                    .moment = moment,
                                    .state = PROCESS_RUNNING};
    keep_text(reader, &process->job, sql_column_text(row, COLUMN_JOB));
    redact(&process->name, sql_column_text(row, COLUMN_NAME), FORM_TEXT);
    sql_check_memory(&reader->sql, !process->name.failed);
    int64_t step_ts = find_steps(reader, window, process);
    struct running_span span = find_span(reader, spans, process, moment);
    process->span_age = moment - span.ts;
    if (!sqlite3_column_int(row, COLUMN_HAS_ENDED))
        judge_living(session, window, process, span, step_ts);
    else if (!doctor_finds_death(session, process->id))
        process->state = PROCESS_ENDED;
    else
        process->state =
            sqlite3_column_int(row, COLUMN_HAS_STATUS) ? PROCESS_FAILED : PROCESS_ENDED_ABRUPTLY;
}

static void add_processes(struct snapshot *snapshot, struct session *session,
                          const struct selection *window)
{
    struct sql *sql = &session->reader.sql;
    struct selection recent =
        selection_at(window, MIN(window->from, window->to - TOP_WINDOW), window->to);
    CLEANUP(plan_free) struct plan spans = {0};
    plan_make(&session->reader, &recent, EVENT_SPAN, &PLAN_EVERYTHING, &spans);
    SQL_FOR_EACH (
        rows, sql,
        "SELECT process_id, pid, rank, job, name, last_ts, end_ts <= ?2,"
        " properties GLOB '*\"exit_status\"*' FROM main.processes WHERE start_ts <= ?2"
        " AND (end_ts IS NULL OR end_ts >= ?1 AND (end_reason IS NOT 'exec' OR end_ts > ?2))"
        " ORDER BY job, rank IS NULL, rank, pid, process_id",
        sql_int(MIN(window->from, window->to - TOP_LINGERING)), sql_int(window->to)) {
        size_t needed = snapshot->process_count + 1;
        if (selection_has_process(window, sqlite3_column_int64(rows, COLUMN_ID)) &&
            sql_check_memory(
                sql, ARRAY_RESERVE(snapshot->processes, snapshot->process_capacity, needed)))
            describe_process(session, window, &spans, rows,
                             &snapshot->processes[snapshot->process_count++]);
    }
}

/* GPU work comes late, so the share is of the time that it has reached. */
static void add_gpu_use(struct snapshot *snapshot, struct reader *reader,
                        const struct selection *window)
{
    if (!SQL_INT(&reader->sql, 0, "SELECT 1 FROM main.chunks WHERE kind = ?",
                 sql_int(EVENT_GPU_WORK)))
        return;
    SQL_FOR_EACH (
        rows, &reader->sql,
        "SELECT process_id, max(busy), max(start_ts, ?1), min(iif(gap IS NULL, ?2, until_ts), ?2)"
        " FROM (SELECT process_id, busy FROM gpu_time(?1, ?2) UNION ALL SELECT process_id, 0"
        " FROM main.gpu_status WHERE state = 'collecting') JOIN main.processes USING (process_id)"
        " LEFT JOIN main.gpu_status USING (process_id) GROUP BY 1",
        sql_int(window->from), sql_int(window->to)) {
        int64_t dur = sqlite3_column_int64(rows, 3) - sqlite3_column_int64(rows, 2);
        int64_t process_id = sqlite3_column_int64(rows, 0);
        for (size_t index = 0; index < snapshot->process_count && dur > 0; index++) {
            if (snapshot->processes[index].id == process_id)
                snapshot->processes[index].gpu_share =
                    MIN(sqlite3_column_double(rows, 1) / (double)dur, 1);
        }
    }
}

static void add_losses(struct snapshot *snapshot, struct reader *reader, struct selection period)
{
    CLEANUP(hash_map_free) struct hash_map by_process = HASH_MAP_OF(struct lost);
    snapshot->lost = lost_find(reader, &period, &by_process);
    for (size_t index = 0; index < snapshot->process_count; index++) {
        struct top_process *process = &snapshot->processes[index];
        const struct lost *lost = hash_map_get(&by_process, MAP_KEY(process->id, 0));
        process->lost = lost ? *lost : (struct lost){0};
    }
}

static void count_jobs(struct snapshot *snapshot, struct sql *sql, const struct selection *window)
{
    size_t stepping = 0;
    for (size_t index = 0; index < snapshot->process_count; index++)
        stepping += snapshot->processes[index].step != NO_LABEL;
    if (stepping > 1)
        snapshot->job_count = (size_t)SQL_INT(
            sql, 0, "SELECT count(*) FROM launches WHERE first_step NOTNULL AND to_ts > ?",
            sql_int(window->from));
}

static void add_busiest_spans(struct snapshot *snapshot, struct reader *reader,
                              const struct statistics *statistics)
{
    for (size_t index = 0; index < statistics->count; index++) {
        const struct statistics_row *row = &statistics->rows[index];
        snapshot->all_self = saturating_add(snapshot->all_self, row->figures[FIGURE_SELF]);
        if (index >= BUSIEST_SPANS)
            continue;
        struct top_span *span = &snapshot->spans[snapshot->span_count++];
        *span = (struct top_span){.count = row->figures[FIGURE_COUNT],
                                  .mean = row->figures[FIGURE_MEAN],
                                  .self = row->figures[FIGURE_SELF]};
        keep_text(reader, &span->name, reader_name(reader, row->name_id)->text);
    }
}

int snapshot_take(struct session *session, const struct selection *window, int64_t losses_from,
                  struct snapshot *snapshot, struct notices *notices)
{
    struct reader *reader = &session->reader;
    *snapshot = (struct snapshot){.session = session->summary,
                                  .ts = window->to,
                                  .wall_time = reader_wall_time_at(reader, window->to),
                                  .dur = window->to - window->from};
    struct selection lingering =
        selection_at(window, MIN(window->from, window->to - TOP_LINGERING), window->to);
    session_enable_sql(session, &lingering);
    add_processes(snapshot, session, window);
    count_jobs(snapshot, &reader->sql, window);
    add_losses(snapshot, reader, selection_at(window, losses_from, window->to));
    CLEANUP(statistics_free) struct statistics statistics = {0};
    struct statistics_request request = {FIGURE_SELF, .ignores_gaps = true};
    int result = statistics_find(session, window, request, &statistics, notices);
    if (result < 0)
        return result;
    snapshot->has_spans_by_minute = statistics.has_outline;
    add_busiest_spans(snapshot, reader, &statistics);
    functions_find(reader, window, (struct functions_request){FIGURE_SELF}, &snapshot->functions);
    snapshot_add_whereabouts(snapshot, reader, window);
    add_gpu_use(snapshot, reader, window);
    return session_check(session, notices);
}

void snapshot_free(struct snapshot *snapshot)
{
    for (size_t index = 0; index < snapshot->process_count; index++) {
        buffer_free(&snapshot->processes[index].job);
        buffer_free(&snapshot->processes[index].name);
        buffer_free(&snapshot->processes[index].span);
    }
    for (size_t index = 0; index < snapshot->span_count; index++)
        buffer_free(&snapshot->spans[index].name);
    free(snapshot->processes);
    functions_free(&snapshot->functions);
    frame_table_free(&snapshot->frames);
    *snapshot = (struct snapshot){0};
}
