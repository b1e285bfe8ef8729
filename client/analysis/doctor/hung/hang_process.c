/* Why one process hangs: what its thread waits for, and the worker or other thread behind that. */
#include "client/analysis/doctor/hung/hang.h"

#include "client/analysis/doctor/traceback.h"
#include "common/redact.h"

#define MOST_WORKERS "64"

/* What a thread did in so long before the hang is its habit. */
#define HABIT (30 * SECOND)
#define LEAST_HABIT (200 * MILLISECOND)

/* A queue may feed the loop for so long after its producer has gone. */
#define LONGEST_BACKLOG (10 * MINUTE)
#define LONGEST_REACTION (5 * SECOND)

static const struct {
    enum cause cause;
    const char *words;
    const char *advice;
} meanings[] = {
    [WAIT_UNKNOWN] = {CAUSE_UNKNOWN, "blocked", ""},
    [WAIT_NATIVE_CODE] = {CAUSE_UNKNOWN, "running in native code",
                          "if it uses a GPU, it may be waiting for a kernel that never ends"},
    [WAIT_BUSY_LOOP] = {CAUSE_BUSY_LOOP, "spinning in a busy loop",
                        "see why the loop's condition never changes, and bound its turns"},
    [WAIT_GIL] = {CAUSE_GIL, "waiting for the GIL", ""},
    [WAIT_SLEEP] = {CAUSE_SLEEP, "sleeping or polling",
                    "see why what it waits for never comes, and give the wait a deadline"},
    [WAIT_LOCK] = {CAUSE_LOCK, "waiting for a lock",
                   "release the lock on every path, as `with` does; a thread that takes it twice "
                   "needs an RLock, and a fork copies a lock that is held"},
    [WAIT_EVENT] = {CAUSE_LOCK, "waiting for a lock's condition or an event",
                    "see that it is set or notified on every path, and give the wait a timeout"},
    [WAIT_QUEUE] = {CAUSE_QUEUE, "waiting for a queue",
                    "see that something serves the queue's other end until the loop is done, and "
                    "give the call a `timeout`"},
    [WAIT_LOADER] = {CAUSE_QUEUE, "waiting for the data loader's queue",
                     "give the DataLoader a `timeout`; num_workers=0 shows whether its workers are "
                     "at fault"},
    [WAIT_POOL] = {CAUSE_QUEUE, "waiting for a pool's result",
                   "see that the task was started, and give the wait a `timeout`"},
    [WAIT_THREAD] = {CAUSE_STUCK_WORKER, "waiting for a thread to end",
                     "tell the thread to stop first, or give `join` a `timeout`"},
    [WAIT_CHILD] = {CAUSE_CHILD_PROCESS, "waiting for a child process",
                    "give the wait a `timeout`, and see that the child needs no input and that its "
                    "pipes or queues are read before the wait"},
    [WAIT_SOCKET] = {CAUSE_SOCKET, "waiting on a socket",
                     "the other end does not answer: give the call a `timeout`, and handle its "
                     "failure"},
    [WAIT_FILE] = {CAUSE_FILE, "waiting on a file",
                   "see who holds the file's lock or should open the pipe's other end, and whether "
                   "its file system answers"},
    [WAIT_CLIENT] = {CAUSE_SOCKET, "waiting on a socket for a connection",
                     "see why nothing connects, and give the socket a timeout"},
    [WAIT_EVENT_LOOP] = {CAUSE_UNKNOWN, "waiting in asyncio's loop",
                         "asyncio.all_tasks() shows what it awaits"},
    [WAIT_TERMINAL] = {CAUSE_FILE, "waiting for input from its terminal",
                       "remove the prompt or the breakpoint"},
    [WAIT_GPU] = {CAUSE_SYNCHRONISATION, "waiting for the GPU",
                  "CUDA_LAUNCH_BLOCKING=1 shows which kernel never ends"},
    [WAIT_COLLECTIVE] = {CAUSE_UNKNOWN, "waiting for other ranks",
                         "read the other ranks' sessions with this one"},
    [WAIT_RENDEZVOUS] = {CAUSE_NEVER_JOINED, "waiting for other ranks to join",
                         "check that the launcher started WORLD_SIZE ranks"},
};

/* The thread that hangs. */
struct waiter {
    struct hang *hang;
    struct sql *sql;
    struct sampled_thread *thread;
    struct sampled_threads siblings;
};

static bool is_served_by_workers(enum wait wait)
{
    return wait == WAIT_QUEUE || wait == WAIT_LOADER || wait == WAIT_POOL || wait == WAIT_CHILD ||
           wait == WAIT_THREAD;
}

/* ---- Words ---- */

static void append_wait(struct hang *hang, const struct sampled_thread *thread)
{
    buffer_printf(&hang->cause, " %s %s", hang_tense(hang), meanings[thread->wait].words);
    append_place(&hang->cause, " at ", &thread->place);
}

/* A `thread_id` of 0 stands for the main one. */
static void append_worker(const struct waiter *waiter, int64_t process_id, int64_t thread_id)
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

static void conclude_at(struct hang *hang, enum cause cause, const struct sampled_thread *thread,
                        const char *advice)
{
    hang_conclude(hang, cause, thread->process_id, &thread->place, advice);
    hang->finding->stacks_ts = thread->ts;
}

/* ---- Processes that are frozen ---- */

static const struct sampled_thread *last_sighting(struct hang *hang, int64_t process_id,
                                                  int64_t thread_id, int64_t ts)
{
    const struct sampled_thread *thread = NULL;
    for (int64_t back = 100 * MILLISECOND; !thread && back < OLDEST_LAST_SAMPLE; back *= 2)
        thread =
            survey_thread(&hang->survey, process_id, thread_id, (struct time_range){ts - back, ts});
    return thread;
}

void hang_blame_freeze(struct hang *hang, const char *subject, int64_t process_id)
{
    int64_t ts = SQL_INT(hang->doctor->sql, 0,
                         "SELECT min(last_ts, ?) FROM main.processes WHERE process_id = ?",
                         sql_int(hang->seen.from + SECOND), sql_int(process_id));
    const struct sampled_thread *thread = last_sighting(hang, process_id, 0, ts);
    if (!thread)
        thread = last_sighting(hang, process_id, 0, hang->whole.from + SECOND);
    const struct stack_frame *place = thread && thread->place.is_users ? &thread->place : NULL;
    buffer_printf(&hang->cause, "%s %s frozen", subject, hang_tense(hang));
    append_place(&hang->cause, ", and was last seen at ", place);
    hang_conclude(hang, CAUSE_FROZEN, process_id, place,
                  "the whole process stopped reporting: look for SIGSTOP (state T in ps; `kill "
                  "-CONT` ends that), a debugger, or a scheduler that suspended it");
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

/* False if nothing says that it was the user's. */
static bool blame_end(const struct waiter *waiter, struct rows *end)
{
    struct hang *hang = waiter->hang;
    int64_t process_id = row_int(end, "process_id");
    struct stack_frame place = {0};
    bool has_raised_there = traceback_find_frame(row_text(end, "traceback"), CODE_OF_USER, &place);
    const struct sampled_thread *last =
        has_raised_there
            ? NULL
            : last_sighting(hang, process_id, row_int(end, "thread_id"), row_int(end, "ts"));
    if (last && last->place.is_users)
        place = last->place;
    else if (row_int(end, "gravity") == 0)
        return false;
    buffer_append_string(&hang->cause, ", but its worker ");
    append_worker(waiter, process_id, row_int(end, "thread_id"));
    append_end(&hang->cause, end);
    append_place(&hang->cause, has_raised_there ? " at " : ", and was last seen at ", &place);
    hang_conclude(hang, CAUSE_DEAD_WORKER, process_id,
                  place.function.size > 0 ? &place : &waiter->thread->place,
                  row_int(end, "gravity") > 0
                      ? "fix the worker's failure, and let it reach the loop: pass errors on, or "
                        "wait with a `timeout` and check that the worker is alive"
                      : "have the worker say that it is done, as with a last item that ends the "
                        "loop, and wait with a `timeout`");
    hang->dead_worker_id = row_int(end, "gravity") > 0 ? process_id : 0;
    return true;
}

/* Nothing ties a worker to a wait but time, so its end must be near the wait's start. One that was
 * sent SIGTERM before then was dismissed. */
static bool blame_ended_worker(const struct waiter *waiter, bool has_failed)
{
    struct time_range whole = waiter->hang->whole;
    bool has_backlog = waiter->thread->wait == WAIT_QUEUE;
    int64_t earliest = whole.from - (has_backlog ? LONGEST_BACKLOG : LONGEST_REACTION);
    ROWS(ends, waiter->sql,
         "SELECT * FROM doctor_worker_ends WHERE owner_id = ? AND (gravity > 0) = ?"
         " AND ts BETWEEN ? AND ? AND (exit_signal IS NOT 15 OR ts > ?)"
         " ORDER BY gravity DESC, ts DESC LIMIT " MOST_WORKERS,
         sql_int(waiter->thread->process_id), sql_int(has_failed), sql_int(earliest),
         sql_int(whole.to - (whole.to - waiter->hang->seen.from) / 2),
         sql_int(whole.from - SECOND));
    while (rows_next(ends)) {
        if (blame_end(waiter, ends))
            return true;
    }
    return false;
}

/* ---- Workers and threads that are stuck ---- */

/* How surely a thread has a part in the hang. */
enum suspicion {
    UNSUSPECTED,
    HAS_NOT_WOKEN,
    HAS_CHANGED, /* unlike a heartbeat or a server, it was elsewhere before */
    HAS_TASK,
};

struct suspect {
    struct sampled_thread *thread;
    enum suspicion suspicion;
};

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

static void consider(const struct waiter *waiter, struct sampled_threads threads,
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
        consider(waiter, waiter->siblings, best);
    ROWS(workers, waiter->sql,
         "SELECT process_id FROM doctor_hang_workers WHERE owner_id = ?1 AND start_ts < ?2"
         " AND ifnull(end_ts > ?2, 1) ORDER BY start_ts DESC LIMIT " MOST_WORKERS,
         sql_int(waiter->thread->process_id), sql_int(seen.from + (seen.to - seen.from) / 2));
    while (wait != WAIT_THREAD && rows_next(workers)) {
        int64_t process_id = row_int(workers, "process_id");
        struct sampled_threads threads = survey_threads(&hang->survey, process_id, seen);
        const struct sampled_thread *main = threads_find(threads, 0);
        if ((!main || main->time < (seen.to - seen.from) / 4) &&
            last_sighting(hang, process_id, 0, hang->whole.from + SECOND))
            return process_id;
        consider(waiter, threads, best);
    }
    return 0;
}

static void blame_stuck_worker(const struct waiter *waiter, struct sampled_thread *worker)
{
    struct hang *hang = waiter->hang;
    thread_consult_dump(&hang->survey, worker);
    buffer_append_string(&hang->cause, ", as its worker ");
    append_worker(waiter, worker->process_id, worker->thread_id);
    buffer_printf(&hang->cause, " %s stuck, %s", hang_tense(hang), meanings[worker->wait].words);
    append_place(&hang->cause, " at ", &worker->place);
    bool is_lock = waiter->thread->wait == WAIT_THREAD && worker->wait == WAIT_LOCK;
    conclude_at(hang, is_lock ? CAUSE_LOCK : CAUSE_STUCK_WORKER, worker,
                meanings[worker->wait].advice);
}

static bool blame_worker(const struct waiter *waiter)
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

/* ---- Locks ---- */

static struct sampled_thread *other_waiter_for_lock(const struct waiter *waiter)
{
    for (size_t index = 0; index < waiter->siblings.count; index++) {
        struct sampled_thread *other = &waiter->siblings.items[index];
        if (other == waiter->thread || other->wait != WAIT_LOCK || !other->place.is_users ||
            other->at_line < waiter->thread->at_line / 2)
            continue;
        thread_consult_dump(&waiter->hang->survey, other);
        if (other->wait == WAIT_LOCK)
            return other;
    }
    return NULL;
}

/* Which lock it is, is not recorded. So the other thread is a likely holder, and no sure one. */
static void name_holder(const struct waiter *waiter)
{
    struct hang *hang = waiter->hang;
    struct suspect stuck = {0};
    consider(waiter, waiter->siblings, &stuck);
    bool is_lock = waiter->thread->wait == WAIT_LOCK;
    bool is_sure = stuck.suspicion >= HAS_CHANGED && stuck.thread->wait != WAIT_LOCK;
    const struct sampled_thread *rival = is_lock && !is_sure ? other_waiter_for_lock(waiter) : NULL;
    const struct sampled_thread *other = rival ? rival : stuck.thread;
    if (!other)
        return;
    buffer_append_string(&hang->cause, ", while ");
    append_worker(waiter, other->process_id, other->thread_id);
    if (is_lock && !rival)
        buffer_append_string(&hang->cause, ", which may hold it,");
    append_wait(hang, other);
    if (rival)
        buffer_append_string(&hang->cause, ", as in a deadlock");
    if (is_lock)
        conclude_at(hang, CAUSE_LOCK, waiter->thread,
                    rival ? "take the locks in the same order in both threads, or use one lock"
                          : "release the lock before that thread waits for anything else");
}

/* ---- The thread ---- */

static struct sampled_thread *holder_of_gil(struct sampled_threads threads,
                                            struct sampled_thread *thread)
{
    for (size_t index = 0; thread->wait == WAIT_GIL && index < threads.count; index++) {
        if (threads.items[index].tid == thread->gil_holder)
            return &threads.items[index];
    }
    return NULL;
}

bool hang_blame_thread(struct hang *hang, const char *subject, int64_t process_id,
                       int64_t thread_id)
{
    struct sampled_threads threads = survey_threads(&hang->survey, process_id, hang->seen);
    struct sampled_thread *thread = threads_find(threads, thread_id);
    thread = thread ? thread : threads_find(threads, 0);
    if (!thread)
        return false;
    thread_consult_dump(&hang->survey, thread);
    struct waiter waiter = {hang, hang->doctor->sql, thread, threads};
    enum wait wait = thread->wait;
    buffer_append_string(&hang->cause, subject);
    append_wait(hang, thread);
    conclude_at(hang, meanings[wait].cause, thread, meanings[wait].advice);
    struct text call = system_call_name(hang->doctor->reader, thread->system_call_id);
    finding_add_text(hang->finding, "system_call", call.data);

    const struct sampled_thread *holder = holder_of_gil(threads, thread);
    bool may_await_worker = wait == WAIT_EVENT || wait == WAIT_SLEEP || wait == WAIT_BUSY_LOOP;
    if (holder) {
        append_place(&hang->cause, ", which another thread holds at ", &holder->place);
        conclude_at(hang, CAUSE_GIL, holder,
                    "move that work to a process, or have it release the GIL");
    } else if (is_served_by_workers(wait)) {
        blame_worker(&waiter);
    } else if (!(may_await_worker && blame_ended_worker(&waiter, true)) &&
               (wait == WAIT_LOCK || wait == WAIT_EVENT)) {
        name_holder(&waiter);
    }
    return true;
}
