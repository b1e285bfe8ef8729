/* What stack samples add to the rules for stuck spans and stalls: they show work that records
 * nothing, and a job that stands still before it has any habits. */
#include "client/analysis/doctor/hung/hang_rule.h"
#include "client/analysis/doctor/hung/hang_threads.h"
#include "client/analysis/tables/collectives.h"

enum {
    /* A loop that is stuck has a few stacks, and real work has many. */
    LEAST_STACKS_OF_WORK = 12,
    RUNNING_PARTS = 10, /* a thread that runs for one of so many parts of the time is not still */
    MOST_RELATIVES = 64,
};

#define LONGEST_UNRECORDED_WORK (10 * MINUTE)
#define LEAST_STANDSTILL_IF_IN_DOUBT (30 * SECOND)
#define LEAST_WAIT_IF_STOPPED (4 * SECOND)
#define FINEST_STEP_BACK (100 * MILLISECOND)

static bool may_go_on(struct sql *sql, int64_t process_id)
{
    return !SQL_INT(sql, 0,
                    "SELECT end_ts <= window_end OR window_end >= last_ts AND EXISTS (SELECT 1"
                    " FROM main.meta WHERE key IN ('exit_status', 'exit_signal'))"
                    " FROM main.processes, time_window WHERE process_id = ?",
                    sql_int(process_id));
}

/* ---- Work ---- */

static bool runs_at_times(const struct sampled_thread *thread)
{
    return thread->running > thread->time / RUNNING_PARTS;
}

static bool does_varied_work(const struct sampled_thread *thread)
{
    return (thread_runs(thread) && thread->stack_count >= LEAST_STACKS_OF_WORK) ||
           ((runs_at_times(thread) || thread->wait == WAIT_CHILD) &&
            thread_is_in_long_work(thread));
}

static bool is_in_phase(struct sql *sql, const struct sampled_thread *thread, int64_t moment)
{
    for (size_t index = 0; index < thread->stack.depth; index++) {
        const struct stack_frame *frame = &thread->stack.frames[index];
        if (frame->is_users && part_is_phase(part_by_words(function_bare_name(frame->function))))
            return true;
    }
    return thread_is_in_long_work(thread) ||
           SQL_INT(sql, 0,
                   "SELECT 1 FROM spans(?1 - 1, ?1) WHERE process_id = ?2 AND category = 'phase'",
                   sql_int(moment), sql_int(thread->process_id));
}

/* A disk, a compiler or the GPU works meanwhile. A lock, a pipe or a peer may never answer. */
static bool may_wait_for_work(struct reader *reader, const struct sampled_thread *thread,
                              int64_t waited)
{
    static const char *const calls_of_pipes_and_locks[] = {"open", "read", "flock", "fcntl", NULL};
    switch (thread->wait) {
    case WAIT_BUSY_LOOP:
    case WAIT_NATIVE_CODE:
    case WAIT_CHILD:
    case WAIT_POOL:
    case WAIT_GPU:
        return true;
    case WAIT_FILE:
        return !has_any_word(system_call_name(reader, thread->system_call_id).data,
                             calls_of_pipes_and_locks);
    case WAIT_SLEEP:
        return waited < LEAST_STANDSTILL_IF_IN_DOUBT;
    default:
        return false;
    }
}

/* A first evaluation, checkpoint or compilation may be long, and all in one place. */
static bool works_in_phase(struct reader *reader, const struct sampled_thread *thread,
                           int64_t since, int64_t moment)
{
    return moment - since < LONGEST_UNRECORDED_WORK &&
           may_wait_for_work(reader, thread, moment - since) &&
           may_go_on(&reader->sql, thread->process_id) && is_in_phase(&reader->sql, thread, moment);
}

static struct time_range later_half(int64_t since, int64_t moment)
{
    return (struct time_range){MAX(since + (moment - since) / 2, moment - LEAST_STANDSTILL),
                               moment};
}

bool samples_show_work(struct reader *reader, int64_t process_id, int64_t since, int64_t moment)
{
    if (moment - since >= LONGEST_UNRECORDED_WORK)
        return false;
    AUTO_SURVEY survey = {reader};
    const struct sampled_thread *thread =
        survey_thread(&survey, process_id, 0, later_half(since, moment));
    return thread && (does_varied_work(thread) || works_in_phase(reader, thread, since, moment));
}

/* An error, such as a timeout, shows that the wait mattered. A stop may come at any moment. */
static int64_t least_wait(struct sql *sql, int64_t process_id, int64_t since)
{
    if (may_go_on(sql, process_id))
        return LEAST_STANDSTILL;
    bool has_raised =
        SQL_INT(sql, 0, "SELECT 1 FROM uncaught_errors WHERE process_id = ? AND ts >= ?",
                sql_int(process_id), sql_int(since));
    return has_raised ? 0 : LEAST_WAIT_IF_STOPPED;
}

bool samples_ask_for_patience(struct reader *reader, int64_t process_id, int64_t since,
                              int64_t moment)
{
    if (SQL_INT(&reader->sql, 0, "SELECT 1 FROM stall_triggers"))
        return false;
    AUTO_SURVEY survey = {reader};
    return samples_show_work(reader, process_id, since, moment) ||
           (moment - since < least_wait(&reader->sql, process_id, since) &&
            survey_thread(&survey, process_id, 0, later_half(since, moment)));
}

/* ---- Standing still ---- */

static bool stays(const struct sampled_thread *thread, struct time_range range)
{
    return time_in_place(thread) >= (range.to - range.from) / 10 * 9;
}

/* Without steps or ranks nothing says that it should have left a busy loop. */
static bool moves(const struct sampled_thread *thread, bool may_be_busy)
{
    if (runs_at_times(thread) && (!may_be_busy || does_varied_work(thread)))
        return true;
    return thread->is_main && time_in_place(thread) < thread->time / 5 * 4;
}

static bool has_moving_relative(struct survey *survey, int64_t process_id, struct time_range range,
                                bool may_be_busy)
{
    struct sql *sql = &survey->reader->sql;
    ROWS(relatives, sql,
         "SELECT relative_id, EXISTS (SELECT 1 FROM main.steps WHERE process_id = relative_id AND"
         " ts BETWEEN ?2 AND ?3) AS has_stepped FROM relatives WHERE process_id = ?1"
         " AND last_ts > ?3 - ?4 LIMIT ?5",
         sql_int(process_id), sql_int(range.from), sql_int(range.to), sql_int(DOCTOR_SILENCE),
         sql_int(MOST_RELATIVES));
    while (rows_next(relatives)) {
        if (row_int(relatives, "has_stepped"))
            return true;
        struct sampled_threads threads =
            survey_threads(survey, row_int(relatives, "relative_id"), range);
        for (size_t index = 0; index < threads.count; index++) {
            if (threads.items[index].time > (range.to - range.from) / 2 &&
                moves(&threads.items[index], may_be_busy))
                return true;
        }
    }
    return false;
}

/* It steps back twice as far each time, and after the first miss half as far. */
static int64_t time_of_arrival(struct survey *survey, const struct sampled_thread *thread,
                               int64_t since)
{
    bool has_missed = false;
    for (int64_t step = LEAST_STANDSTILL; step >= FINEST_STEP_BACK && step < DAY;) {
        struct time_range range = {since - step, since};
        const struct sampled_thread *earlier =
            survey_thread(survey, thread->process_id, thread->thread_id, range);
        bool was_there = earlier && earlier->place.function_id == thread->place.function_id &&
                         (thread_runs(thread) || earlier->place.line == thread->place.line) &&
                         time_in_place(earlier) >= step - step / 50;
        since -= was_there ? step : 0;
        has_missed |= !was_there;
        step = has_missed ? step / 2 : step * 2;
    }
    return since;
}

/* A program that trains nothing may be a server, or a shell that waits for its user. */
static bool may_be_idle(struct survey *survey, struct sampled_thread *thread, struct rows *process)
{
    if (row_int(process, "trains"))
        return false;
    thread_consult_dump(survey, thread);
    if (thread->wait == WAIT_LOADER || thread->wait == WAIT_LOCK)
        return false;
    return !row_int(process, "is_run") || !thread->place.is_users || thread->wait == WAIT_CLIENT ||
           thread->wait == WAIT_EVENT_LOOP || thread->wait == WAIT_TERMINAL;
}

/* What is not recorded may be at work: a command that it started, or another host's ranks. */
static bool is_in_doubt(const struct sampled_thread *thread, struct rows *process)
{
    bool awaits_ranks = thread->wait == WAIT_RENDEZVOUS || thread->wait == WAIT_COLLECTIVE;
    return thread_runs(thread) || thread->wait == WAIT_CHILD ||
           (awaits_ranks && row_int(process, "lacks_ranks"));
}

bool samples_show_standstill(struct reader *reader, int64_t process_id, int64_t moment,
                             int64_t *since)
{
    struct sql *sql = &reader->sql;
    AUTO_SURVEY survey = {reader};
    struct time_range range = {moment - LEAST_STANDSTILL, moment};
    struct sampled_thread *thread = survey_thread(&survey, process_id, 0, range);
    if (!thread || !stays(thread, range))
        return false;
    ROWS(process, sql, "SELECT * FROM standstill_facts WHERE process_id = ?", sql_int(process_id));
    if (!rows_next(process) || !row_int(process, "runs_loop") ||
        may_be_idle(&survey, thread, process) ||
        has_moving_relative(&survey, process_id, range, row_int(process, "trains")))
        return false;
    *since = time_of_arrival(&survey, thread, range.from);
    if (works_in_phase(reader, thread, *since, moment))
        return false;
    return moment - *since >= LEAST_STANDSTILL_IF_IN_DOUBT || !is_in_doubt(thread, process) ||
           !may_go_on(sql, process_id);
}
