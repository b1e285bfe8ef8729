#include "client/analysis/doctor/stall_rule.h"

#include "client/analysis/doctor/failures.h"
#include "client/analysis/doctor/hang_rule.h"
#include "client/analysis/doctor/process_checks.h"
#include "client/analysis/doctor/step_checks.h"

#include <signal.h>

enum {
    LEAST_PERIODS = 3,
    TIMES_THE_STEP = 20,
    TIMES_A_LONG_STEP = 3,
    TIMES_THE_LONGEST_PAUSE = 2,
    PAUSES_EXAMINED = 3,
    BUSY_PARTS = 10, /* a thread that works is in spans for one of so many parts of the time */
    SIGNAL_STATUSES = 128,
};

#define LEAST_PATIENCE (5 * SECOND)

/* As for the `stall` trigger, however many steps it would hold. */
#define MOST_PATIENCE (2 * MINUTE)

struct suspect {
    struct view *view;
    int64_t process_id;
    int64_t main_thread_id;
    int64_t regular_ts; /* a few steps before the last */
    struct stall *stall;
};

/* ---- Work besides steps ---- */

/* The collector runs in a loop that only waits, too. */
#define ENDED_IN_WINDOW                                                                            \
    " WHERE process_id = ?1 AND NOT open AND ts + dur > ?2 AND ts + dur < ?3 AND category <> 'gc'"

static bool thread_ends_spans(const struct suspect *suspect, int64_t thread_id,
                              struct time_range range)
{
    LOOK_AT(suspect->view, range);
    return SQL_INT(&suspect->view->session.reader.sql, 0,
                   "SELECT 1 FROM spans" ENDED_IN_WINDOW " AND thread_id = ?4 UNION ALL"
                   " SELECT 1 FROM async_spans" ENDED_IN_WINDOW " AND thread_id = ?4",
                   sql_int(suspect->process_id), sql_int(range.from), sql_int(range.to),
                   sql_int(thread_id));
}

/* A heartbeat or a logger goes on beside a stalled loop. So another thread counts only if it is
 * busy, and either is new since the steps or is where they were made. */
static bool another_thread_works(const struct suspect *suspect, struct time_range range)
{
    struct sql *sql = &suspect->view->session.reader.sql;
    struct time_range steps = {suspect->regular_ts, suspect->stall->since};
    bool main_made_steps = thread_ends_spans(suspect, suspect->main_thread_id, steps);
    LOOK_AT(suspect->view, range);
    SQL_ROWS rows = SQL_QUERY(sql,
                              "SELECT thread_id, name, total(self_dur) FROM spans" ENDED_IN_WINDOW
                              " GROUP BY 1, 2 ORDER BY 1",
                              sql_int(suspect->process_id), sql_int(range.from), sql_int(range.to));
    int64_t thread_id = 0;
    int64_t busy = 0;
    while (sql_next(sql, rows)) {
        busy = integer_at(rows, 0) == thread_id ? busy : 0;
        thread_id = integer_at(rows, 0);
        if (!name_is_idle(sql_column_text(rows, 1)))
            busy = saturating_add(busy, integer_at(rows, 2));
        if (busy > (range.to - range.from) / BUSY_PARTS &&
            !(main_made_steps && thread_ends_spans(suspect, thread_id, steps)))
            return true;
    }
    return false;
}

static bool runs_kernels(const struct suspect *suspect, struct time_range range)
{
    LOOK_AT(suspect->view, range);
    return SQL_INT(&suspect->view->session.reader.sql, 0,
                   "SELECT 1 FROM kernels WHERE process_id = ? AND ts > ? AND ts < ?",
                   sql_int(suspect->process_id), sql_int(range.from), sql_int(range.to));
}

static bool works(const struct suspect *suspect, struct time_range range)
{
    return thread_ends_spans(suspect, suspect->main_thread_id, range) ||
           runs_kernels(suspect, range) || another_thread_works(suspect, range);
}

/* ---- Time that was not recorded ---- */

/* A frozen process's own silence is no hole. A loss without a process is its whole host's. */
#define HOLES                                                                                      \
    " FROM main.losses AS lost, main.processes AS own WHERE own.process_id = ?1"                   \
    " AND (lost.process_id = ?1 OR lost.process_id ISNULL OR lost.process_id IN (SELECT"           \
    "  process_id FROM main.processes WHERE pid ISNULL AND name = 'host' AND host = own.host))"    \
    " AND " LOSS_LEAVES_HOLE " AND reason <> 'unresponsive' AND reason NOT GLOB 'gpu_*'"           \
    " AND lost.ts < ?3 AND lost.ts + lost.dur > ?2"

/* `range.to` if all of it was recorded. */
static int64_t start_of_hole(const struct suspect *suspect, struct time_range range)
{
    return SQL_INT(&suspect->view->session.reader.sql, range.to,
                   "SELECT lost.ts" HOLES " ORDER BY 1", sql_int(suspect->process_id),
                   sql_int(range.from), sql_int(range.to));
}

/* The latest recorded stretch of that length since the last step, and all after it, has no work. */
static bool is_quiet_for(const struct suspect *suspect, int64_t patience, int64_t until)
{
    for (int64_t to = until; to - suspect->stall->since >= patience;) {
        int64_t hole = start_of_hole(suspect, (struct time_range){to - patience, to});
        if (hole == to)
            return !works(suspect, (struct time_range){to - patience, until});
        to = hole;
    }
    return false;
}

/* ---- What is usual ---- */

#define PERIODS(most)                                                                              \
    "(SELECT ts, lead(ts) OVER (ORDER BY ts) - ts AS period FROM (SELECT ts FROM main.steps"       \
    " WHERE process_id = ?1 AND ts <= ?2 ORDER BY ts DESC LIMIT " #most "))"

/* 0 if it did not step regularly. */
static int64_t usual_period(struct suspect *suspect)
{
    struct sql *sql = &suspect->view->session.reader.sql;
    SQL_ROWS row = SQL_QUERY(
        sql,
        "WITH latest AS " PERIODS(
            22) " SELECT min(ts), count(period) >= ?3, (SELECT period FROM latest WHERE period "
                "NOTNULL"
                "  ORDER BY 1 LIMIT 1 OFFSET (SELECT count(period) / 2 FROM latest)) FROM latest",
        sql_int(suspect->process_id), sql_int(suspect->stall->since), sql_int(LEAST_PERIODS));
    if (!sql_next(sql, row))
        return 0;
    suspect->regular_ts = integer_at(row, 0);
    return integer_at(row, 1) ? integer_at(row, 2) : 0;
}

/* A job that has stood still before and gone on, as for a checkpoint, may do so again. */
static int64_t longest_pause(const struct suspect *suspect, int64_t least)
{
    struct sql *sql = &suspect->view->session.reader.sql;
    SQL_ROWS rows = SQL_QUERY(
        sql,
        "SELECT * FROM " PERIODS(100000) " WHERE ts >= ?3 AND period > ?4 ORDER BY 2 DESC LIMIT ?5",
        sql_int(suspect->process_id), sql_int(suspect->stall->since),
        sql_int(end_of_warm_up(sql, suspect->process_id)), sql_int(least),
        sql_int(PAUSES_EXAMINED));
    while (sql_next(sql, rows)) {
        int64_t period = integer_at(rows, 1);
        int64_t from = integer_at(rows, 0) + period / 4;
        struct time_range middle = {from, from + period / 2};
        if (start_of_hole(suspect, middle) == middle.to && !works(suspect, middle))
            return period;
    }
    return 0;
}

/* The same for the span that it is in, in warm-up too. One that outlasts a step is a frame. */
static int64_t longest_namesake(const struct suspect *suspect, int64_t moment)
{
    struct reader *reader = &suspect->view->session.reader;
    LOOK_AT(suspect->view, ((struct time_range){moment - 1, moment}));
    SQL_ROWS row =
        SQL_QUERY(&reader->sql,
                  "SELECT name, ts FROM spans WHERE thread_id = ? AND ts >= ? ORDER BY depth DESC",
                  sql_int(suspect->main_thread_id), sql_int(suspect->stall->since));
    if (!sql_next(&reader->sql, row))
        return 0;
    struct running_span span = {
        .process_id = suspect->process_id, .name = string_at(row, 0), .ts = integer_at(row, 1)};
    int64_t longest = usual_times_of(reader, &span).longest;
    return SQL_INT(&reader->sql, 0, "SELECT ?3 FROM " PERIODS(100000) " WHERE period >= ?3",
                   sql_int(suspect->process_id), sql_int(suspect->stall->since), sql_int(longest));
}

static bool is_quiet_beyond_usual(const struct suspect *suspect, int64_t least, int64_t until)
{
    int64_t usual = MIN(suspect->stall->usual, DAY);
    int64_t patience = CLAMP(TIMES_THE_STEP * usual, least, MOST_PATIENCE);
    patience = MAX(patience, TIMES_A_LONG_STEP * usual);
    if (usual == 0 || !is_quiet_for(suspect, patience, until))
        return false;
    int64_t pause = suspect->stall->is_frozen
                        ? 0
                        : MAX(longest_pause(suspect, patience / TIMES_THE_LONGEST_PAUSE),
                              longest_namesake(suspect, until));
    pause = TIMES_THE_LONGEST_PAUSE * MIN(pause, DAY);
    return pause <= patience || is_quiet_for(suspect, pause, until);
}

/* The service knew the steps that its copy lacks, and has its own setting for how long to wait. */
static bool is_quiet_since_trigger(const struct suspect *suspect, int64_t until)
{
    struct sql *sql = &suspect->view->session.reader.sql;
    int64_t fired_ts = stall_trigger_ts(sql, suspect->process_id);
    int64_t quiet = MIN(fired_ts, until) - suspect->stall->since;
    int64_t saved_until = MIN(fired_ts, suspect->view->session.summary.last_ts);
    return fired_ts != 0 && quiet > 0 && until >= saved_until - DOCTOR_SILENCE &&
           is_quiet_for(suspect, quiet / 2, until);
}

/* ---- When to look ---- */

/* A process whose events only lag behind goes on using the CPU. */
static bool is_frozen_until(const struct suspect *suspect, int64_t last_ts, int64_t until)
{
    if (until - last_ts <= DOCTOR_SILENCE)
        return false;
    LOOK_AT(suspect->view, ((struct time_range){last_ts + DOCTOR_SILENCE, until}));
    return !SQL_INT(&suspect->view->session.reader.sql, 0,
                    "SELECT 1 FROM counters WHERE process_id = ? AND name = 'cpu %' AND ts >= ?"
                    " AND category = 'profd.process' AND value > 0",
                    sql_int(suspect->process_id), sql_int(last_ts + DOCTOR_SILENCE));
}

/* A frozen process's end is dated to its last sign of life, and `used_ts` to when it was seen. */
static bool was_frozen_when_killed(const struct suspect *suspect, sqlite3_stmt *process)
{
    int64_t killed_ts =
        MIN(row_int(process, "used_ts"), suspect->view->session.reader.selection.to);
    int64_t number = row_int(process, "exit_signal");
    return (number == SIGKILL || number == SIGTERM) &&
           is_frozen_until(suspect, row_int(process, "last_ts"), killed_ts);
}

static bool is_quiet_at(const struct suspect *suspect, int64_t least, int64_t until)
{
    suspect->stall->until = until;
    return (is_quiet_since_trigger(suspect, until) ||
            is_quiet_beyond_usual(suspect, least, until)) &&
           (suspect->stall->is_frozen ||
            !peer_works_alone(&suspect->view->session.reader, suspect->process_id,
                              suspect->stall->since, until));
}

/* A handler or a timeout ends spans shortly before the end. A process that failed by itself may
 * merely have been slow to exit. */
static bool was_quiet_before_failing(const struct suspect *suspect, sqlite3_stmt *process)
{
    int64_t status = row_int(process, "exit_status");
    int64_t error_ts = row_int(process, "error_ts");
    int64_t until = error_ts != 0 ? error_ts : row_int(process, "end_ts");
    bool is_own_doing = error_ts != 0 || (status > 0 && status < SIGNAL_STATUSES);
    int64_t least = is_own_doing ? DOCTOR_LONGEST_DYING : LEAST_PATIENCE;
    for (int64_t back = 0; back <= DOCTOR_LONGEST_DYING; back = MAX(2 * back, SECOND / 2)) {
        if (is_quiet_at(suspect, least, until - back))
            return true;
    }
    return false;
}

static bool has_stalled(const struct suspect *suspect, sqlite3_stmt *process)
{
    int64_t to = suspect->view->session.reader.selection.to;
    int64_t last_ts = row_int(process, "last_ts");
    if (row_int(process, "error_ts") != 0)
        return was_quiet_before_failing(suspect, process);
    if (!row_int(process, "has_ended")) {
        suspect->stall->is_frozen = is_frozen_until(suspect, last_ts, to);
        return is_quiet_at(suspect, LEAST_PATIENCE,
                           suspect->stall->is_frozen ? to : MIN(last_ts, to));
    }
    suspect->stall->is_frozen = was_frozen_when_killed(suspect, process);
    return suspect->stall->is_frozen
               ? is_quiet_at(suspect, LEAST_PATIENCE, MIN(row_int(process, "used_ts"), to))
               : was_quiet_before_failing(suspect, process);
}

/* The service also fires for a rank that never gets as far as a step. */
static bool has_stalled_at_start(struct suspect *suspect, sqlite3_stmt *process)
{
    struct sql *sql = &suspect->view->session.reader.sql;
    int64_t fired_ts = stall_trigger_ts(sql, suspect->process_id);
    if (fired_ts == 0)
        return false;
    suspect->stall->step = NO_LABEL;
    suspect->regular_ts = suspect->stall->since =
        SQL_INT(sql, 0, "SELECT ifnull(max(ts + dur), ?4) FROM spans" ENDED_IN_WINDOW,
                sql_int(suspect->process_id), sql_int(0), sql_int(fired_ts),
                sql_int(row_int(process, "start_ts")));
    return has_stalled(suspect, process);
}

/* One that later made another step, or ended well, was only slow. */
bool process_is_stalled(struct view *view, int64_t process_id, struct stall *stall)
{
    struct sql *sql = &view->session.reader.sql;
    SQL_ROWS process = SQL_QUERY(
        sql,
        "SELECT step, last.ts, start_ts, last_ts, end_ts, used_ts, end_ts <= ?2 AS has_ended,"
        " json_extract(properties, '$.exit_signal') AS exit_signal,"
        " json_extract(properties, '$.exit_status') AS exit_status,"
        " (SELECT thread_id FROM main.threads WHERE process_id = ?1 AND " IS_MAIN_THREAD
        "  ORDER BY start_ts DESC) AS main_thread_id,"
        " (SELECT min(ts) FROM main.errors WHERE ts BETWEEN ifnull(last.ts, start_ts) AND ?2"
        "  AND process_id = ?1 AND " IS_UNCAUGHT ") AS error_ts"
        " FROM main.processes LEFT JOIN (SELECT step, ts FROM main.steps WHERE process_id = ?1"
        "  ORDER BY ts DESC LIMIT 1) AS last WHERE process_id = ?1 AND ifnull(last.ts, 0) < ?2"
        " AND json_valid(properties) AND (end_ts ISNULL OR " HAS_ENDED_BADLY ")",
        sql_int(process_id), sql_int(view->session.reader.selection.to));
    if (!sql_next(sql, process))
        return false;
    *stall = (struct stall){.step = row_int(process, "step"), .since = row_int(process, "ts")};
    struct suspect suspect = {view, process_id, row_int(process, "main_thread_id"), .stall = stall};
    if (!row_text(process, "step")[0])
        return has_stalled_at_start(&suspect, process);
    stall->usual = usual_period(&suspect);
    return has_stalled(&suspect, process);
}
