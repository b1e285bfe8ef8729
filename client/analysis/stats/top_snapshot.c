#include "client/analysis/stats/top_snapshot.h"

#include "client/analysis/doctor/failures.h"
#include "client/analysis/doctor/hang_rule.h"
#include "client/analysis/doctor/stall_rule.h"
#include "client/analysis/doctor/step_checks.h"
#include "client/analysis/stats/span_tally.h"
#include "client/analysis/stats/top_location.h"
#include "common/redact.h"
#include "schema/rows/loss_reasons.h"

/* A process that has ended stays in view for this long. */
#define LINGERING MINUTE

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
    COLUMN_HAS_ENDED_BADLY,
    COLUMN_HAS_STATUS,
};

const char *process_state_name(enum process_state state)
{
    static const char *const names[] = {"ended",          "running", "failed",
                                        "ended abruptly", "silent",  "stuck"};
    return names[state];
}

static int64_t label_in(sqlite3_stmt *row, int column)
{
    return sqlite3_column_type(row, column) == SQLITE_NULL ? NO_LABEL
                                                           : sqlite3_column_int64(row, column);
}

static void keep_text(struct reader *reader, struct buffer *kept, struct text text)
{
    buffer_append(kept, text.data, text.size);
    sql_check_memory(&reader->sql, !kept->failed);
}

/* Returns when the latest step began. */
static int64_t find_steps(struct reader *reader, struct top_process *process)
{
    SQL_ROWS rows = SQL_QUERY(&reader->sql,
                              "SELECT step, ts, dur, NOT open AND ts + dur <= ?2 FROM main.steps"
                              " WHERE process_id = ?1 AND ts < ?2 ORDER BY ts DESC",
                              sql_int(process->id), sql_int(reader->selection.to));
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
        if (count > 0 && ts + dur <= reader->selection.from)
            break;
        total = saturating_add(total, dur);
        count++;
    }
    process->step_time = total / MAX(count, 1);
    return latest_ts;
}

static bool is_collective(struct reader *reader, int64_t process_id,
                          const struct whereabouts *place)
{
    struct selection window = reader->selection;
    reader->selection = (struct selection){place->moment - 1, place->moment, window.processes};
    bool is_found =
        SQL_INT(&reader->sql, 0,
                "SELECT 1 FROM collectives WHERE process_id = ? AND thread_id = ? AND ts = ?",
                sql_int(process_id), sql_int(place->thread_id), sql_int(place->since));
    reader->selection = window;
    return is_found;
}

static bool is_stuck(struct reader *reader, struct top_process *process,
                     const struct whereabouts *place)
{
    const char *name = buffer_string(&process->span);
    struct running_span span = {.process_id = process->id,
                                .thread_id = place->thread_id,
                                .name = name,
                                .innermost = name,
                                .ts = place->since,
                                .moment = place->moment,
                                .is_on_main_thread = reader_tid(reader, place->thread_id) ==
                                                     reader_pid(reader, process->id),
                                .is_collective = strcmp(name, RENDEZVOUS_SPAN) == 0 ||
                                                 is_collective(reader, process->id, place)};
    return span_is_stuck(reader, &span, &(struct usual_times){0});
}

static enum process_state state_of_ended(struct view *view, sqlite3_stmt *row)
{
    if (!sqlite3_column_int(row, COLUMN_HAS_ENDED_BADLY) ||
        !process_has_died(view, sqlite3_column_int64(row, COLUMN_ID),
                          sqlite3_column_int64(row, COLUMN_LAST_TS)))
        return PROCESS_ENDED;
    return sqlite3_column_int(row, COLUMN_HAS_STATUS) ? PROCESS_FAILED : PROCESS_ENDED_ABRUPTLY;
}

static void judge_living(struct view *view, struct top_process *process,
                         const struct whereabouts *place, int64_t step_ts)
{
    int64_t silence = view->session.reader.selection.to - place->moment;
    struct stall stall;
    if (silence > TOP_WINDOW) {
        process->state = PROCESS_SILENT;
        process->trouble_dur = silence;
    } else if (place->name_id != 0 && place->moment - TOP_WINDOW > MAX(place->since, step_ts) &&
               is_stuck(&view->session.reader, process, place)) {
        process->state = PROCESS_STUCK;
        process->trouble_dur = process->span_age;
    } else if (process_is_stalled(view, process->id, &stall)) {
        process->state = PROCESS_STUCK;
        process->trouble_dur = stall.until - stall.since;
    }
}

static void add_process(struct snapshot *snapshot, struct view *view, const struct plan *spans,
                        sqlite3_stmt *row)
{
    struct reader *reader = &view->session.reader;
    if (!ARRAY_RESERVE(snapshot->processes, snapshot->process_capacity,
                       snapshot->process_count + 1)) {
        sql_check_memory(&reader->sql, false);
        return;
    }
    struct top_process *process = &snapshot->processes[snapshot->process_count++];
    int64_t moment = MIN(sqlite3_column_int64(row, COLUMN_LAST_TS), snapshot->ts);
    *process = (struct top_process){.id = sqlite3_column_int64(row, COLUMN_ID),
                                    .pid = label_in(row, COLUMN_PID),
                                    .rank = label_in(row, COLUMN_RANK),
                                    .step = NO_LABEL,
                                    .gpu_share = -1,
                                    .state = PROCESS_RUNNING};
    keep_text(reader, &process->job, sql_column_text(row, COLUMN_JOB));
    redact(&process->name, sql_column_text(row, COLUMN_NAME), FORM_TEXT);
    sql_check_memory(&reader->sql, !process->name.failed);
    int64_t step_ts = find_steps(reader, process);
    struct whereabouts place = whereabouts_find(reader, spans, process->id, moment);
    if (place.name_id != 0)
        keep_text(reader, &process->span, reader_name(reader, place.name_id)->text);
    process->span_age = moment - place.since;
    if (sqlite3_column_int(row, COLUMN_HAS_ENDED))
        process->state = state_of_ended(view, row);
    else
        judge_living(view, process, &place, step_ts);
}

static void add_processes(struct snapshot *snapshot, struct view *view)
{
    struct reader *reader = &view->session.reader;
    struct selection window = reader->selection;
    CLEANUP(plan_free) struct plan spans = {0};
    reader->selection.from = MIN(window.from, window.to - TOP_WINDOW);
    plan_make(reader, &reader->selection, EVENT_SPAN, &PLAN_EVERYTHING, &spans);
    reader->selection = window;
    SQL_ROWS rows = SQL_QUERY(&reader->sql,
                              "SELECT process_id, pid, rank, job, name, last_ts, end_ts <= ?2,"
                              " " HAS_ENDED_BADLY ", properties GLOB '*\"exit_status\"*'"
                              " FROM main.processes WHERE start_ts <= ?2"
                              " AND (end_ts IS NULL OR (end_ts >= ?1 AND"
                              " (end_reason IS NOT 'exec' OR end_ts > ?2)))"
                              " ORDER BY job, rank IS NULL, rank, pid, process_id",
                              sql_int(MIN(window.from, window.to - LINGERING)), sql_int(window.to));
    while (sql_next(&reader->sql, rows)) {
        if (selection_has_process(&window, sqlite3_column_int64(rows, COLUMN_ID)))
            add_process(snapshot, view, &spans, rows);
    }
}

static struct top_process *find_process(struct snapshot *snapshot, int64_t id)
{
    for (size_t index = 0; index < snapshot->process_count; index++) {
        if (snapshot->processes[index].id == id)
            return &snapshot->processes[index];
    }
    return NULL;
}

/* GPU work comes late, so the share is of the time that it has reached. */
static void add_gpu_use(struct snapshot *snapshot, struct reader *reader)
{
    if (!SQL_INT(&reader->sql, 0, "SELECT 1 FROM main.chunks WHERE kind = ?",
                 sql_int(EVENT_GPU_WORK)))
        return;
    SQL_ROWS rows = SQL_QUERY(
        &reader->sql,
        "SELECT process_id, max(busy), max(start_ts, ?1), min(iif(gap IS NULL, ?2, until_ts), ?2)"
        " FROM (SELECT process_id, busy FROM gpu_time UNION ALL SELECT process_id, 0"
        " FROM main.gpu_status WHERE state = 'collecting') JOIN main.processes USING (process_id)"
        " LEFT JOIN main.gpu_status USING (process_id) GROUP BY 1",
        sql_int(reader->selection.from), sql_int(reader->selection.to));
    while (sql_next(&reader->sql, rows)) {
        struct top_process *process = find_process(snapshot, sqlite3_column_int64(rows, 0));
        int64_t dur = sqlite3_column_int64(rows, 3) - sqlite3_column_int64(rows, 2);
        if (process && dur > 0)
            process->gpu_share = MIN(sqlite3_column_double(rows, 1) / (double)dur, 1);
    }
}

static void add_losses(struct snapshot *snapshot, struct reader *reader, int64_t from)
{
    SQL_ROWS rows = SQL_QUERY(&reader->sql,
                              "SELECT process_id, total(events), max(events IS NULL) FROM"
                              " main.losses WHERE ts <= ? AND ts + dur >= ?"
                              " AND " LOSS_IS_FAULT " GROUP BY 1",
                              sql_int(reader->selection.to), sql_int(from));
    while (sql_next(&reader->sql, rows)) {
        int64_t process_id = sqlite3_column_int64(rows, 0);
        struct lost lost = {sqlite3_column_int64(rows, 1), sqlite3_column_int(rows, 2)};
        struct top_process *process = find_process(snapshot, process_id);
        if (process)
            process->lost = lost;
        if (!selection_concerns(&reader->selection, process_id))
            continue;
        snapshot->lost.events = saturating_add(snapshot->lost.events, lost.events);
        snapshot->lost.has_uncounted |= lost.has_uncounted;
    }
}

static void add_busiest_spans(struct snapshot *snapshot, struct reader *reader)
{
    CLEANUP(span_tally_free) struct span_tally tally = {.reader = reader};
    span_tally_count(&tally);
    span_tally_sort(&tally, FIGURE_SELF);
    for (size_t index = 0; index < tally.count; index++) {
        const int64_t *figures = tally.rows[index].figures;
        snapshot->all_self = saturating_add(snapshot->all_self, figures[FIGURE_SELF]);
        if (index >= BUSIEST_SPANS)
            continue;
        struct top_span *span = &snapshot->spans[snapshot->span_count++];
        *span = (struct top_span){.count = figures[FIGURE_COUNT],
                                  .total = figures[FIGURE_TOTAL],
                                  .self = figures[FIGURE_SELF]};
        keep_text(reader, &span->name, reader_name(reader, tally.rows[index].name_id)->text);
    }
}

void snapshot_take(struct snapshot *snapshot, struct view *view, int64_t losses_from)
{
    struct reader *reader = &view->session.reader;
    *snapshot = (struct snapshot){.session = view->session.summary,
                                  .ts = reader->selection.to,
                                  .wall_time = reader_wall_time_at(reader, reader->selection.to),
                                  .dur = reader->selection.to - reader->selection.from};
    /* So that `deaths` has those that linger. */
    reader->selection.from = MIN(reader->selection.from, snapshot->ts - LINGERING);
    view_enable_sql(view);
    reader->selection.from = snapshot->ts - snapshot->dur;
    add_processes(snapshot, view);
    add_losses(snapshot, reader, losses_from);
    add_busiest_spans(snapshot, reader);
    add_gpu_use(snapshot, reader);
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
    *snapshot = (struct snapshot){0};
}
