#include "client/lib/delayed_start.h"

#include "client/lib/environment_copy.h"
#include "client/lib/isolation.h"
#include "client/lib/program_end.h"
#include "common/clock.h"

#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#define DELAY (100 * MILLISECOND)
#define RETRY_PAUSE (10 * MILLISECOND)
#define ENVIRONMENT_PATIENCE SECOND
#define EXIT_PATIENCE (200 * MILLISECOND)
#define DISMISSAL_PATIENCE SECOND

enum stage {
    STAGE_UNSCHEDULED,
    STAGE_WAITING,
    STAGE_AWAY,
    STAGE_STARTING,
    STAGE_OVER,
};

static struct {
    enum stage stage;
    void (*start)(char **variables);
    char **first_variables; /* for when the latest cannot be had */
    int64_t due;
    sem_t wakeup;
    pid_t pid;
    pid_t tid;
    bool may_have_thread;
} delayed;

static bool change_stage(enum stage from, enum stage to)
{
    return __atomic_compare_exchange_n(&delayed.stage, &from, to, false, __ATOMIC_ACQ_REL,
                                       __ATOMIC_ACQUIRE);
}

/* False if the start has been called off. */
static bool wait_until(int64_t time)
{
    struct timespec due = timespec_of(time);
    while (LOAD_ACQUIRE(delayed.stage) == STAGE_WAITING && monotonic_now() < time)
        sem_clockwait(&delayed.wakeup, CLOCK_MONOTONIC, &due);
    return LOAD_ACQUIRE(delayed.stage) == STAGE_WAITING;
}

static char **await_variables(void)
{
    char **variables = NULL;
    int64_t time = delayed.due;
    while (wait_until(time) && environment_copy(&variables) == -EAGAIN &&
           time < delayed.due + ENVIRONMENT_PATIENCE)
        time = monotonic_now() + RETRY_PAUSE;
    return variables;
}

static void *wait_and_start(void *unused)
{
    STORE_RELEASE(delayed.tid, gettid());
    helper_thread_begin(HELPER_THREAD_PREFIX "start");
    AUTO_FREE char **variables = await_variables();
    if (change_stage(STAGE_WAITING, STAGE_STARTING)) {
        delayed.start(variables ? variables : delayed.first_variables);
        STORE_RELEASE(delayed.stage, STAGE_OVER);
        program_end_follow();
    }
    return unused;
}

static void begin_waiting(enum stage from)
{
    if (!change_stage(from, STAGE_WAITING))
        return;
    STORE_RELEASE(delayed.tid, 0);
    delayed.may_have_thread = helper_thread_start(wait_and_start) == 0;
    if (!delayed.may_have_thread)
        change_stage(STAGE_WAITING, STAGE_OVER);
}

void delayed_start_schedule(void (*start)(char **variables))
{
    if (delayed_start_was_scheduled() || !(delayed.first_variables = environment_copy_directly()))
        return;
    delayed.start = start;
    delayed.due = monotonic_now() + DELAY;
    sem_init(&delayed.wakeup, false, 0);
    STORE_RELEASE(delayed.pid, getpid());
    begin_waiting(STAGE_UNSCHEDULED);
}

bool delayed_start_was_scheduled(void)
{
    return LOAD_ACQUIRE(delayed.stage) != STAGE_UNSCHEDULED;
}

void delayed_start_cancel(void)
{
    if (change_stage(STAGE_WAITING, STAGE_OVER) || change_stage(STAGE_AWAY, STAGE_OVER))
        sem_post(&delayed.wakeup);
}

void delayed_start_at_exit(void)
{
    /* The child of a vfork has its parent's memory. */
    if (!delayed_start_was_scheduled() || LOAD_ACQUIRE(delayed.pid) != getpid())
        return;
    delayed_start_cancel();
    int64_t deadline = monotonic_now() + EXIT_PATIENCE;
    while (LOAD_ACQUIRE(delayed.stage) == STAGE_STARTING && monotonic_now() < deadline)
        sleep_for(50 * MICROSECOND);
}

bool delayed_start_has_thread(void)
{
    pid_t tid = LOAD_ACQUIRE(delayed.tid);
    return delayed.may_have_thread && (tid == 0 || tgkill(getpid(), tid, 0) == 0);
}

bool delayed_start_dismiss(void)
{
    bool was_waiting = change_stage(STAGE_WAITING, STAGE_AWAY);
    if (was_waiting)
        sem_post(&delayed.wakeup);
    if (delayed.may_have_thread)
        helper_thread_await_end(&delayed.tid, monotonic_now() + DISMISSAL_PATIENCE);
    delayed.may_have_thread = false;
    return was_waiting;
}

void delayed_start_recall(void)
{
    begin_waiting(STAGE_AWAY);
}

void delayed_start_drop(void)
{
    free(delayed.first_variables);
    memset(&delayed, 0, sizeof delayed);
}
