#include "client/analysis/doctor/hung/hang_workers.h"

#include "client/analysis/doctor/hung/wait_meanings.h"
#include "client/analysis/doctor/traceback.h"
#include "common/redact.h"

#define MOST_WORKERS "64"

/* What a thread did in so long before the hang is its habit. */
#define HABIT (30 * SECOND)
#define LEAST_HABIT (200 * MILLISECOND)

/* A queue may feed the loop for so long after its producer has gone. */
#define LONGEST_BACKLOG (10 * MINUTE)
#define LONGEST_REACTION (5 * SECOND)

void append_worker(const struct waiter *waiter, int64_t process_id, int64_t thread_id)
{
    struct buffer *text = &waiter->hang->cause;
    ROWS(row, waiter->sql,
         "SELECT profd_redact(name, ?3) AS name, pid, (SELECT tid FROM main.threads WHERE"
         " thread_id = ?2) AS tid FROM main.processes WHERE process_id = ?1",
         sql_int(process_id), sql_int(thread_id), sql_int(FORM_TEXT));
    if (!rows_next(row))
        return;
    bool is_thread = process_id == waiter->thread->process_id;
    if (is_thread)
        buffer_printf(text, "thread %s", row_text(row, "tid"));
    else
        buffer_printf(text, "%s (pid %s)", row_text(row, "name"), row_text(row, "pid"));
    finding_add_number(waiter->hang->finding, is_thread ? "other_tid" : "worker_pid", AS_INTEGER,
                       row_int(row, is_thread ? "tid" : "pid"));
}

/* ---- Workers that have ended ---- */

static void append_end(struct buffer *text, struct rows *end)
{
    int number = (int)row_int(end, "exit_signal");
    if (row_has(end, "message"))
        append_quoted(text, " died of the error ", row_text(end, "message"));
    else if (number != 0)
        buffer_printf(text, " died of signal %d (%s)", number, strsignal(number));
    else if (row_int(end, "exit_status") != 0)
        buffer_printf(text, " died with status %s", row_text(end, "exit_status"));
    else
        buffer_append_string(text, " had ended");
}

/* A producer may simply return, but the process of a loader or a pool may not. */
static bool has_died(const struct waiter *waiter, struct rows *end)
{
    return row_int(end, "gravity") > 0 ||
           (waiter->thread->wait != WAIT_QUEUE &&
            row_int(end, "process_id") != waiter->thread->process_id);
}

/* False if nothing says that it was the user's. */
static bool blame_end(const struct waiter *waiter, struct rows *end)
{
    struct hang *hang = waiter->hang;
    int64_t process_id = row_int(end, "process_id");
    struct stack_frame place = {0};
    bool has_raised_there = traceback_find_frame(row_text(end, "traceback"), CODE_OF_USER, &place);
    const struct sampled_thread *last =
        has_raised_there ? NULL
                         : survey_last_sighting(&hang->survey, process_id,
                                                row_int(end, "thread_id"), row_int(end, "ts"));
    if (last && last->place.is_users)
        place = last->place;
    else if (row_int(end, "gravity") == 0)
        return false;
    buffer_append_string(&hang->cause, ", but its worker ");
    append_worker(waiter, process_id, row_int(end, "thread_id"));
    append_end(&hang->cause, end);
    append_place(&hang->cause, has_raised_there ? " at " : ", and was last seen at ", &place);
    if (!has_died(waiter, end)) {
        hang_conclude_at(
            hang, CAUSE_QUEUE, waiter->thread,
            "have the worker say that it is done, as with a last item that ends the loop, "
            "and wait with a `timeout`");
        return true;
    }
    hang_conclude(hang, CAUSE_DEAD_WORKER, process_id,
                  place.function.size > 0 ? &place : &waiter->thread->place,
                  "fix the worker's failure, and let it reach the loop: pass errors on, or wait "
                  "with a `timeout` and check that the worker is alive");
    hang->dead_worker_id = process_id;
    hang->dead_worker_ts = row_int(end, "ts");
    return true;
}

/* Nothing ties a worker to a wait but time, so its end must be near the wait's start. One that was
 * sent SIGTERM before then was dismissed. */
bool blame_ended_worker(const struct waiter *waiter, bool has_failed)
{
    struct time_range whole = waiter->hang->whole;
    bool has_backlog = waiter->thread->wait == WAIT_QUEUE;
    int64_t earliest = whole.from - (has_backlog ? LONGEST_BACKLOG : LONGEST_REACTION);
    ROWS(
        ends, waiter->sql,
        "SELECT process_id, thread_id, ts, gravity, profd_redact(message, ?) AS message, traceback,"
        " exit_signal, exit_status FROM doctor_worker_ends WHERE owner_id = ? AND (gravity > 0) = ?"
        " AND ts BETWEEN ? AND ? AND (exit_signal IS NOT 15 OR ts > ?)"
        " ORDER BY gravity DESC, ts DESC LIMIT " MOST_WORKERS,
        sql_int(FORM_TEXT), sql_int(waiter->thread->process_id), sql_int(has_failed),
        sql_int(earliest), sql_int(whole.to - (whole.to - waiter->hang->seen.from) / 2),
        sql_int(whole.from - SECOND));
    while (rows_next(ends)) {
        if (blame_end(waiter, ends))
            return true;
    }
    return false;
}

/* ---- Workers and threads that are stuck ---- */

static bool has_changed(struct hang *hang, const struct sampled_thread *thread)
{
    struct time_range range = {hang->whole.from - HABIT, hang->whole.from};
    const struct sampled_thread *before =
        survey_thread(&hang->survey, thread->process_id, thread->thread_id, range);
    return before && before->time >= LEAST_HABIT &&
           (before->place.function_id != thread->place.function_id ||
            (!thread_runs(thread) && before->place.line != thread->place.line));
}

static enum suspicion suspicion_of(struct hang *hang, struct sampled_thread *thread)
{
    int64_t length = hang->seen.to - hang->seen.from;
    if (time_in_place(thread) < length / 2 && !(thread_runs(thread) && thread->time >= length / 2))
        return UNSUSPECTED;
    if (thread_has_task(thread))
        return HAS_TASK;
    if (!thread->place.is_users)
        return UNSUSPECTED;
    int64_t waited = thread_consult_dump(&hang->survey, thread);
    if (thread->wait == WAIT_QUEUE || thread->wait == WAIT_CLIENT ||
        thread->wait == WAIT_EVENT_LOOP)
        return UNSUSPECTED;
    if (has_changed(hang, thread))
        return HAS_CHANGED;
    return waited >= length / 3 || thread_runs(thread) ? HAS_NOT_WOKEN : UNSUSPECTED;
}

void consider_suspects(const struct waiter *waiter, struct sampled_threads threads,
                       struct suspect *best)
{
    for (size_t index = 0; index < threads.count && best->suspicion < HAS_TASK; index++) {
        struct sampled_thread *thread = &threads.items[index];
        bool is_loaders = thread->is_main && thread->process_id != waiter->thread->process_id;
        if (thread == waiter->thread ||
            (waiter->thread->wait == WAIT_LOADER && !is_loaders && !thread_has_task(thread)))
            continue;
        enum suspicion suspicion = suspicion_of(waiter->hang, thread);
        if (suspicion > best->suspicion)
            *best = (struct suspect){thread, suspicion};
    }
}

static void blame_frozen_worker(const struct waiter *waiter, int64_t process_id)
{
    struct hang *hang = waiter->hang;
    buffer_append_string(&hang->cause, ", as its worker ");
    append_worker(waiter, process_id, 0);
    finding_set_frame(hang->finding, &waiter->thread->place);
    hang_blame_freeze(hang, "", process_id);
    hang->finding->cause = CAUSE_STUCK_WORKER;
}

/* Gives the process of one that is frozen instead, if there is one. */
static int64_t find_stuck_worker(const struct waiter *waiter, struct suspect *best)
{
    struct hang *hang = waiter->hang;
    struct time_range seen = hang->seen;
    enum wait wait = waiter->thread->wait;
    if (wait != WAIT_CHILD)
        consider_suspects(waiter, waiter->siblings, best);
    ROWS(workers, waiter->sql,
         "SELECT process_id FROM doctor_hang_workers WHERE owner_id = ?1 AND start_ts < ?2"
         " AND ifnull(end_ts > ?2, 1) ORDER BY start_ts DESC LIMIT " MOST_WORKERS,
         sql_int(waiter->thread->process_id), sql_int(seen.from + (seen.to - seen.from) / 2));
    while (wait != WAIT_THREAD && rows_next(workers)) {
        int64_t process_id = row_int(workers, "process_id");
        struct sampled_threads threads = survey_threads(&hang->survey, process_id, seen);
        const struct sampled_thread *main = threads_find(threads, 0);
        if ((!main || main->time < (seen.to - seen.from) / 4) &&
            survey_last_sighting(&hang->survey, process_id, 0, hang->whole.from + SECOND))
            return process_id;
        consider_suspects(waiter, threads, best);
    }
    return 0;
}

static void blame_stuck_worker(const struct waiter *waiter, struct sampled_thread *worker)
{
    struct hang *hang = waiter->hang;
    thread_consult_dump(&hang->survey, worker);
    buffer_append_string(&hang->cause, ", as its worker ");
    append_worker(waiter, worker->process_id, worker->thread_id);
    buffer_printf(&hang->cause, " %s stuck, %s", hang_tense(hang),
                  wait_meaning(worker->wait)->words);
    append_place(&hang->cause, " at ", &worker->place);
    bool is_lock = waiter->thread->wait == WAIT_THREAD && worker->wait == WAIT_LOCK;
    hang_conclude_at(hang, is_lock ? CAUSE_LOCK : CAUSE_STUCK_WORKER, worker,
                     wait_meaning(worker->wait)->advice);
}

bool blame_worker(const struct waiter *waiter)
{
    enum wait wait = waiter->thread->wait;
    bool is_join = wait == WAIT_THREAD || wait == WAIT_CHILD;
    if (!is_join && blame_ended_worker(waiter, true))
        return true;
    struct suspect stuck = {0};
    int64_t frozen_id = find_stuck_worker(waiter, &stuck);
    if (frozen_id != 0)
        blame_frozen_worker(waiter, frozen_id);
    else if (!is_join && stuck.suspicion < HAS_CHANGED && blame_ended_worker(waiter, false))
        return true;
    else if (stuck.thread)
        blame_stuck_worker(waiter, stuck.thread);
    return frozen_id != 0 || stuck.thread;
}
