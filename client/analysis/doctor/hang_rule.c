#include "client/analysis/doctor/hang_rule.h"

#include "client/analysis/doctor/step_checks.h"

enum {
    LEAST_HISTORY = 3,
    MOST_HISTORY = 300,
    TIMES_THE_MEDIAN = 20,
    TIMES_THE_LONGEST = 2,
    TIMES_THE_STEP = 3,
    TIMES_THE_STEP_IF_NEW = 20,
    MOST_PEERS = 16,
};

#define LEAST_AGE_IF_NEW (5 * SECOND)
#define LEAST_AGE_IF_ALL_IS_NEW (30 * SECOND)
#define NO_STEP INT64_MIN

/* ---- What is usual ---- */

/* The median of the latest. */
static int64_t usual_step(struct sql *sql, const struct running_span *span)
{
    return SQL_INT(sql, 0,
                   "SELECT dur FROM (SELECT dur, count(*) OVER () AS count, row_number() OVER"
                   " (ORDER BY dur) AS place FROM (SELECT dur FROM main.steps WHERE process_id = ?"
                   "  AND ts + dur <= ? AND NOT open ORDER BY ts DESC LIMIT 21))"
                   " WHERE count > 1 AND place = (count + 1) / 2",
                   sql_int(span->process_id), sql_int(span->ts));
}

/* As in `step_times`, which has no rows from before the window. */
int64_t end_of_warm_up(struct sql *sql, int64_t process_id)
{
    return SQL_INT(sql, NO_STEP,
                   "SELECT ts FROM main.steps WHERE process_id = ?1 ORDER BY ts LIMIT 1 OFFSET"
                   " (SELECT max(count(*) / 10, 1) FROM (SELECT 1 FROM main.steps"
                   "  WHERE process_id = ?1 AND NOT open LIMIT 200))",
                   sql_int(process_id));
}

/* Reads the spans of the same name that began from `from` on, without the first `skipped`. Returns
 * whether there are any. */
static bool read_namesakes(struct reader *reader, const struct running_span *span, int64_t from,
                           int64_t skipped, struct usual_times *usual)
{
    struct selection whole = reader->selection;
    reader->selection = (struct selection){from, span->ts, whole.processes};
    SQL_ROWS rows = SQL_QUERY(
        &reader->sql,
        "SELECT dur FROM (SELECT dur FROM spans WHERE NOT ?1 AND process_id = ?2 AND name = ?3"
        "  AND ts >= ?4 AND ts + dur <= ?5 UNION ALL SELECT dur FROM async_spans WHERE ?1"
        "  AND process_id = ?2 AND name = ?3 AND ts >= ?4 AND ts + dur <= ?5 LIMIT ?6 OFFSET ?7)"
        " ORDER BY dur",
        sql_int(span->is_async), sql_int(span->process_id), sql_string(span->name), sql_int(from),
        sql_int(span->ts), sql_int(MOST_HISTORY), sql_int(skipped));
    int64_t durations[MOST_HISTORY] = {0};
    int64_t count = 0;
    while (count < MOST_HISTORY && sql_next(&reader->sql, rows))
        durations[count++] = sqlite3_column_int64(rows, 0);
    reader->selection = whole;
    usual->is_known = count >= LEAST_HISTORY;
    usual->median = usual->is_known ? durations[count / 2] : 0;
    usual->longest = durations[MAX(count - 1, 0)];
    return count > 0;
}

/* What is usual is not for the window to say, which may hold nothing but the hang. Warm-up counts
 * only for a name that has not ended since. Without steps it is the first span. */
struct usual_times usual_times_of(struct reader *reader, const struct running_span *span)
{
    struct usual_times usual = {.step = usual_step(&reader->sql, span)};
    int64_t steady_ts = end_of_warm_up(&reader->sql, span->process_id);
    if (steady_ts >= span->ts ||
        !read_namesakes(reader, span, steady_ts, steady_ts == NO_STEP, &usual))
        read_namesakes(reader, span, INT64_MIN, 0, &usual);
    return usual;
}

static int64_t times(int64_t factor, int64_t dur)
{
    return factor * CLAMP(dur, 0, INT64_MAX / factor);
}

/* For how long nothing may happen in the span. */
static int64_t patience_with(const struct running_span *span, const struct usual_times *usual)
{
    int64_t least = MAX(HANG_LEAST_AGE, times(TIMES_THE_LONGEST, usual->longest));
    if (usual->is_known)
        return MAX(least,
                   MAX(times(TIMES_THE_MEDIAN, usual->median), times(TIMES_THE_STEP, usual->step)));
    if (usual->step == 0)
        return MAX(least, LEAST_AGE_IF_ALL_IS_NEW);
    least = MAX(least, times(TIMES_THE_STEP_IF_NEW, usual->step));
    return span->is_collective ? least : MAX(least, LEAST_AGE_IF_NEW);
}

int64_t stall_trigger_ts(struct sql *sql, int64_t process_id)
{
    return SQL_INT(sql, 0,
                   "SELECT (SELECT value FROM main.meta WHERE key = 'trigger_ts') FROM main.meta,"
                   " main.processes WHERE key = 'trigger' AND value = 'stall' AND process_id = ?"
                   " AND pid = (SELECT value FROM main.meta WHERE key = 'trigger_pid')",
                   sql_int(process_id));
}

/* A rendezvous never comes twice, so only a timeout can shorten the wait, or the service's trigger,
 * which may have fired for any of the ranks. */
static bool is_overdue_rendezvous(struct sql *sql, const struct running_span *span)
{
    if (strcmp(span->name, RENDEZVOUS_SPAN) != 0)
        return false;
    int64_t peer_id = SQL_INT(
        sql, 0,
        "SELECT peer.process_id FROM main.processes AS own, main.processes AS peer"
        " WHERE own.process_id = ? AND peer.job IS own.job AND peer.world_size IS"
        " own.world_size AND peer.pid = (SELECT value FROM main.meta WHERE key = 'trigger_pid')",
        sql_int(span->process_id));
    return stall_trigger_ts(sql, peer_id) > span->ts ||
           SQL_INT(sql, 0,
                   "SELECT 1 FROM errors WHERE process_id = ? AND ts >= ? AND (message LIKE"
                   " '%timed out%' OR message LIKE '%timeout%') AND ts < ?",
                   sql_int(span->process_id), sql_int(span->moment),
                   sql_int(span->moment + DOCTOR_LONGEST_DYING));
}

/* ---- What happened in it ---- */

struct latest_step {
    int64_t ts;
    bool is_running;
};

static struct latest_step latest_step_at(struct sql *sql, const struct running_span *span)
{
    SQL_ROWS row = SQL_QUERY(sql,
                             "SELECT ts, ts + dur >= ?2 - 1 FROM main.steps WHERE process_id = ?1"
                             " AND ts < ?2 ORDER BY ts DESC",
                             sql_int(span->process_id), sql_int(span->moment));
    if (!sql_next(sql, row))
        return (struct latest_step){NO_STEP, false};
    return (struct latest_step){sqlite3_column_int64(row, 0), sqlite3_column_int(row, 1)};
}

/* Waiting is a worker's right, but not that of the thread that is in the middle of a step. */
static bool may_be_idle(const struct running_span *span, struct latest_step step)
{
    bool leads_step = span->is_on_main_thread && step.is_running && step.ts <= span->ts;
    return !leads_step && name_is_idle(text_of(span->innermost));
}

/* A frame goes around the whole run or a part of it: steps begin inside it, or none has begun. One
 * that has a span open inside it leaves the verdict to that. */
static bool may_be_frame(const struct running_span *span, struct latest_step step)
{
    return step.ts == NO_STEP || step.ts > span->ts || strcmp(span->name, span->innermost) != 0;
}

#define ENDED_BETWEEN                                                                              \
    "SELECT 1 FROM spans WHERE NOT open AND ts + dur > ?1 AND ts + dur < ?2 AND category <> 'gc'"

static bool has_ended_a_span(struct reader *reader, const struct running_span *span, int64_t from,
                             bool on_any_thread)
{
    struct selection whole = reader->selection;
    reader->selection = (struct selection){from, span->moment, whole.processes};
    struct sql *sql = &reader->sql;
    bool has_ended = on_any_thread
                         ? SQL_INT(sql, 0, ENDED_BETWEEN " AND process_id = ?3", sql_int(from),
                                   sql_int(span->moment), sql_int(span->process_id))
                         : SQL_INT(sql, 0, ENDED_BETWEEN " AND thread_id = ?3", sql_int(from),
                                   sql_int(span->moment), sql_int(span->thread_id));
    reader->selection = whole;
    return has_ended;
}

/* A rank that is being ended closes its spans once, so it must do so in both halves of the time. */
static bool works_outside_collectives(struct reader *reader, sqlite3_stmt *peer, int64_t from,
                                      int64_t to)
{
    int64_t middle = from + (to - from) / 2;
    struct running_span earlier = {.thread_id = row_int(peer, "thread_id"), .moment = middle};
    struct running_span later = {.thread_id = earlier.thread_id, .moment = to};
    if (!has_ended_a_span(reader, &earlier, from, false) ||
        !has_ended_a_span(reader, &later, middle, false))
        return false;
    struct selection whole = reader->selection;
    reader->selection = (struct selection){to - 1, to, whole.processes};
    bool is_waiting =
        SQL_INT(&reader->sql, 0, "SELECT 1 FROM collectives WHERE process_id = ? AND ts < ?",
                sql_int(row_int(peer, "process_id")), sql_int(middle));
    reader->selection = whole;
    return !is_waiting;
}

bool peer_works_alone(struct reader *reader, int64_t process_id, int64_t since, int64_t moment)
{
    SQL_ROWS peers = SQL_QUERY(
        &reader->sql,
        "SELECT processes.process_id, thread_id, min(processes.last_ts, ?3) AS until"
        " FROM (SELECT job, attempt, world_size, rank FROM main.processes WHERE process_id = ?1)"
        " AS own CROSS JOIN main.processes CROSS JOIN main.threads USING (process_id)"
        " WHERE processes.job IS own.job AND processes.attempt IS own.attempt"
        " AND processes.world_size IS own.world_size AND processes.rank <> own.rank"
        " AND processes.last_ts > ?3 - ?4 AND " IS_MAIN_THREAD
        " AND (SELECT max(ts) FROM main.steps"
        "  WHERE process_id = processes.process_id AND ts < ?3) < ?2 ORDER BY processes.rank LIMIT "
        "?5",
        sql_int(process_id), sql_int(since + (moment - since) / 2), sql_int(moment),
        sql_int(DOCTOR_SILENCE), sql_int(MOST_PEERS));
    while (sql_next(&reader->sql, peers)) {
        int64_t until = row_int(peers, "until");
        int64_t from = MAX(since, until - 2 * LEAST_AGE_IF_NEW);
        if (from < until && works_outside_collectives(reader, peers, from, until))
            return true;
    }
    return false;
}

bool span_is_stuck(struct reader *reader, const struct running_span *span,
                   struct usual_times *usual)
{
    struct latest_step step = latest_step_at(&reader->sql, span);
    int64_t age = span->moment - span->ts;
    if (age < HANG_LEAST_AGE || step.ts > span->ts + age / 2 ||
        (!span->is_collective && may_be_idle(span, step)))
        return false;
    *usual = usual_times_of(reader, span);
    int64_t patience = patience_with(span, usual);
    if (age < patience)
        return is_overdue_rendezvous(&reader->sql, span);
    /* A collective's thread may poll, or do other work meanwhile. */
    if (span->is_collective)
        return !peer_works_alone(reader, span->process_id, span->ts, span->moment);
    if (!usual->is_known && may_be_frame(span, step))
        return false;
    /* A new span on another thread may be a background task, for as long as the process works. */
    bool may_be_background = !usual->is_known && !span->is_on_main_thread;
    return !has_ended_a_span(reader, span, span->moment - patience, may_be_background) &&
           !peer_works_alone(reader, span->process_id, span->ts, span->moment);
}
