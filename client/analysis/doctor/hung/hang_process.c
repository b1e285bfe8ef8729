/* Why one process hangs: what its thread waits for, and who holds that. */
#include "client/analysis/doctor/hung/hang_workers.h"
#include "client/analysis/doctor/hung/wait_meanings.h"

static bool is_served_by_workers(enum wait wait)
{
    return wait == WAIT_QUEUE || wait == WAIT_LOADER || wait == WAIT_POOL || wait == WAIT_CHILD ||
           wait == WAIT_THREAD;
}

static void append_wait(struct hang *hang, const struct sampled_thread *thread)
{
    buffer_printf(&hang->cause, " %s %s", hang_tense(hang), wait_meaning(thread->wait)->words);
    append_place(&hang->cause, " at ", &thread->place);
}

/* ---- Processes that are frozen ---- */

void hang_blame_freeze(struct hang *hang, const char *subject, int64_t process_id)
{
    int64_t ts = SQL_INT(hang->doctor->sql, 0,
                         "SELECT min(last_ts, ?) FROM main.processes WHERE process_id = ?",
                         sql_int(hang->seen.from + SECOND), sql_int(process_id));
    const struct sampled_thread *thread = survey_last_sighting(&hang->survey, process_id, 0, ts);
    if (!thread)
        thread = survey_last_sighting(&hang->survey, process_id, 0, hang->whole.from + SECOND);
    const struct stack_frame *place = thread && thread->place.is_users ? &thread->place : NULL;
    buffer_printf(&hang->cause, "%s %s frozen", subject, hang_tense(hang));
    append_place(&hang->cause, ", and was last seen at ", place);
    hang_conclude(hang, CAUSE_FROZEN, process_id, place,
                  "the whole process stopped reporting: look for SIGSTOP (state T in ps; `kill "
                  "-CONT` ends that), a debugger, or a scheduler that suspended it");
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
    consider_suspects(waiter, waiter->siblings, &stuck);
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
        hang_conclude_at(hang, CAUSE_LOCK, waiter->thread,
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
    hang_conclude_at(hang, wait_meaning(wait)->cause, thread, wait_meaning(wait)->advice);
    struct text call = system_call_name(hang->doctor->reader, thread->system_call_id);
    finding_add_text(hang->finding, "system_call", call.data);

    const struct sampled_thread *holder = holder_of_gil(threads, thread);
    bool may_await_worker = wait == WAIT_EVENT || wait == WAIT_SLEEP || wait == WAIT_BUSY_LOOP;
    if (holder) {
        append_place(&hang->cause, ", which another thread holds at ", &holder->place);
        hang_conclude_at(hang, CAUSE_GIL, holder,
                         "move that work to a process, or have it release the GIL");
    } else if (is_served_by_workers(wait)) {
        blame_worker(&waiter);
    } else if (!(may_await_worker && blame_ended_worker(&waiter, true)) &&
               (wait == WAIT_LOCK || wait == WAIT_EVENT)) {
        name_holder(&waiter);
    }
    return true;
}
