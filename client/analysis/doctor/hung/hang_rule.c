#include "client/analysis/doctor/hung/hang_rule.h"

enum {
    LEAST_HISTORY = 3,
    MOST_HISTORY = 300,
    TIMES_THE_MEDIAN = 20,
    TIMES_THE_LONGEST = 2,
    TIMES_THE_STEP = 3,
    TIMES_THE_STEP_IF_NEW = 20,
    MOST_PEERS = 16,
};

#define LEAST_AGE SECOND
#define LEAST_AGE_IF_NEW (5 * SECOND)
#define LEAST_AGE_IF_ALL_IS_NEW (30 * SECOND)
#define NO_STEP INT64_MIN

/* ---- What is usual ---- */

/* The median of the latest. */
static int64_t usual_step(struct sql *sql, const struct running_span *span)
{
    return SQL_INT(
        sql, 0,
        "SELECT iif(count(*) > 1, profd_percentile(dur, 50), 0) FROM (SELECT dur FROM main.steps"
        " WHERE process_id = ? AND ts + dur <= ? AND NOT open ORDER BY ts DESC LIMIT 21)",
        sql_int(span->process_id), sql_int(span->ts));
}

int64_t end_of_warm_up(struct sql *sql, int64_t process_id)
{
    return SQL_INT(sql, NO_STEP, "SELECT steady_ts FROM warm_ups WHERE process_id = ?",
                   sql_int(process_id));
}

#define EARLIER_OF_NAME "process_id = ?2 AND name = ?3 AND ts >= ?4 AND ts + dur <= ?5"

/* Reads the spans of the same name that began from `from` on, without the first `skipped`. Returns
 * whether there are any. */
static bool read_earlier_spans(struct sql *sql, const struct running_span *span, int64_t from,
                               int64_t skipped, struct usual_times *usual)
{
    ROWS(row, sql,
         "SELECT count(*) AS count, profd_percentile(dur, 50) AS median, max(dur) AS longest FROM"
         " (SELECT dur FROM spans(?4, ?5) WHERE NOT ?1 AND " EARLIER_OF_NAME " UNION ALL"
         "  SELECT dur FROM async_spans(?4, ?5) WHERE ?1 AND " EARLIER_OF_NAME
         " LIMIT ?6 OFFSET ?7)",
         sql_int(span->is_async), sql_int(span->process_id), sql_string(span->name), sql_int(from),
         sql_int(span->ts), sql_int(MOST_HISTORY), sql_int(skipped));
    if (!rows_next(row))
        return false;
    usual->is_known = row_int(row, "count") >= LEAST_HISTORY;
    usual->median = usual->is_known ? row_int(row, "median") : 0;
    usual->longest = row_int(row, "longest");
    return row_int(row, "count") > 0;
}

/* What is usual is not for the window to say, which may hold nothing but the hang. Warm-up counts
 * only for a name that has not ended since. Without steps it is the first span. */
struct usual_times usual_times_of(struct sql *sql, const struct running_span *span)
{
    struct usual_times usual = {.step = usual_step(sql, span)};
    int64_t steady_ts = end_of_warm_up(sql, span->process_id);
    if (steady_ts >= span->ts ||
        !read_earlier_spans(sql, span, steady_ts, steady_ts == NO_STEP, &usual))
        read_earlier_spans(sql, span, INT64_MIN, 0, &usual);
    return usual;
}

static int64_t times(int64_t factor, int64_t dur)
{
    return factor * CLAMP(dur, 0, INT64_MAX / factor);
}

/* For how long nothing may happen in the span. */
static int64_t patience_with(const struct running_span *span, const struct usual_times *usual)
{
    int64_t least = MAX(LEAST_AGE, times(TIMES_THE_LONGEST, usual->longest));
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
    return SQL_INT(sql, 0, "SELECT fired_ts FROM stall_triggers WHERE process_id = ?",
                   sql_int(process_id));
}

/* A rendezvous never comes twice, so only a timeout can shorten the wait, or the service's trigger,
 * which may have fired for any of the ranks. */
static bool is_overdue_rendezvous(struct sql *sql, const struct running_span *span)
{
    if (strcmp(span->name, RENDEZVOUS_SPAN) != 0)
        return false;
    return SQL_INT(sql, 0,
                   "SELECT fired_ts FROM stall_triggers AS fired, main.processes AS own"
                   " WHERE own.process_id = ? AND fired.job IS own.job AND fired.world_size IS "
                   "own.world_size",
                   sql_int(span->process_id)) > span->ts ||
           SQL_INT(sql, 0,
                   "SELECT 1 FROM errors WHERE process_id = ? AND ts >= ? AND (message LIKE"
                   " '%timed out%' OR message LIKE '%timeout%') AND ts < ?",
                   sql_int(span->process_id), sql_int(span->moment),
                   sql_int(span->moment + DOCTOR_LONGEST_DYING));
}

/* ---- What happened in it ---- */

/* Waiting is a worker's right, but not that of the thread that is in the middle of a step. */
static bool may_be_idle(const struct running_span *span, struct stored_step step)
{
    bool leads_step =
        span->is_on_main_thread && step_lasts_to(step, span->moment - 1) && step.ts <= span->ts;
    return !leads_step && name_is_idle(text_of(span->innermost));
}

/* A frame goes around the whole run or a part of it: steps begin inside it, or none has begun. One
 * that has a span open inside it leaves the verdict to that. */
static bool may_be_frame(const struct running_span *span, struct stored_step step)
{
    return !step.is_found || step.ts > span->ts || strcmp(span->name, span->innermost) != 0;
}

static bool thread_ends_a_span(struct sql *sql, int64_t thread_id, int64_t from, int64_t to)
{
    return SQL_INT(sql, 0, "SELECT 1 FROM spans" ENDING_BETWEEN " AND thread_id = ?3",
                   sql_int(from), sql_int(to), sql_int(thread_id));
}

static bool process_ends_a_span(struct sql *sql, int64_t process_id, int64_t from, int64_t to)
{
    return SQL_INT(sql, 0, "SELECT 1 FROM spans" ENDING_BETWEEN " AND process_id = ?3",
                   sql_int(from), sql_int(to), sql_int(process_id));
}

/* A rank that is being ended closes its spans once, so it must do so in both halves of the time. */
static bool works_outside_collectives(struct sql *sql, struct rows *peer, int64_t from, int64_t to)
{
    int64_t middle = from + (to - from) / 2;
    return thread_ends_a_span(sql, row_int(peer, "thread_id"), from, middle) &&
           thread_ends_a_span(sql, row_int(peer, "thread_id"), middle, to) &&
           !SQL_INT(sql, 0,
                    "SELECT 1 FROM collectives(?1 - 1, ?1) WHERE process_id = ?2 AND ts < ?3",
                    sql_int(to), sql_int(row_int(peer, "peer_id")), sql_int(middle));
}

bool peer_works_alone(struct reader *reader, int64_t process_id, int64_t since, int64_t moment)
{
    struct sql *sql = &reader->sql;
    ROWS(peers, sql,
         "SELECT peer_id, thread_id, min(last_ts, ?3) AS until FROM peer_threads"
         " WHERE process_id = ?1 AND last_ts > ?3 - ?4 AND (SELECT max(ts) FROM main.steps"
         "  WHERE process_id = peer_id AND ts < ?3) < ?2 ORDER BY peer_rank LIMIT ?5",
         sql_int(process_id), sql_int(since + (moment - since) / 2), sql_int(moment),
         sql_int(DOCTOR_SILENCE), sql_int(MOST_PEERS));
    while (rows_next(peers)) {
        int64_t until = row_int(peers, "until");
        int64_t from = MAX(since, until - 2 * LEAST_AGE_IF_NEW);
        if (from < until && (works_outside_collectives(sql, peers, from, until) ||
                             samples_show_work(reader, row_int(peers, "peer_id"), since, until)))
            return true;
    }
    return false;
}

/* A full one takes thousands of times as long as the usual young one. */
static bool is_collection(const struct running_span *span)
{
    return strcmp(span->innermost, "garbage collection") == 0;
}

/* Before there are steps to go by, samples tell sooner than patience does. */
static bool stands_still_at_start(struct reader *reader, const struct running_span *span,
                                  const struct usual_times *usual)
{
    int64_t since;
    return span->is_collective && usual->step == 0 &&
           span->moment - span->ts >=
               MAX(LEAST_STANDSTILL, times(TIMES_THE_LONGEST, usual->longest)) &&
           samples_show_standstill(reader, span->process_id, span->moment, &since);
}

static bool may_yet_end(struct reader *reader, const struct running_span *span)
{
    return peer_works_alone(reader, span->process_id, span->ts, span->moment) ||
           samples_ask_for_patience(reader, span->process_id, span->ts, span->moment);
}

bool span_is_stuck(struct reader *reader, const struct running_span *span,
                   struct usual_times *usual)
{
    struct sql *sql = &reader->sql;
    struct stored_step step = step_latest(sql, span->process_id, span->moment - 1);
    int64_t age = span->moment - span->ts;
    if (age < LEAST_AGE || is_collection(span) || step.ts > span->ts + age / 2 ||
        (!span->is_collective && may_be_idle(span, step)))
        return false;
    *usual = usual_times_of(sql, span);
    int64_t patience = patience_with(span, usual);
    if (age < patience)
        return is_overdue_rendezvous(sql, span) || stands_still_at_start(reader, span, usual);
    /* A collective's thread may poll, or do other work meanwhile. */
    if (span->is_collective)
        return !may_yet_end(reader, span);
    if (!usual->is_known && may_be_frame(span, step))
        return false;
    /* A new span on another thread may be a background task, for as long as the process works. */
    bool may_be_background = !usual->is_known && !span->is_on_main_thread;
    int64_t from = span->moment - patience;
    bool works = may_be_background ? process_ends_a_span(sql, span->process_id, from, span->moment)
                                   : thread_ends_a_span(sql, span->thread_id, from, span->moment);
    return !works && !may_yet_end(reader, span);
}

bool doctor_finds_stuck(struct session *session, const struct running_span *span)
{
    return span_is_stuck(&session->reader, span, &(struct usual_times){0});
}
