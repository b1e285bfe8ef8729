#include "client/lib/delayed_start.h"

#include "client/lib/isolation.h"
#include "common/clock.h"

#include <semaphore.h>
#include <string.h>
#include <unistd.h>

#define DELAY (100 * MILLISECOND)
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
    void (*start)(void);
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

static void *wait_and_start(void *unused)
{
    STORE_RELEASE(delayed.tid, gettid());
    helper_thread_begin(HELPER_THREAD_PREFIX "start");
    struct timespec due = timespec_of(delayed.due);
    while (LOAD_ACQUIRE(delayed.stage) == STAGE_WAITING && monotonic_now() < delayed.due)
        sem_clockwait(&delayed.wakeup, CLOCK_MONOTONIC, &due);
    if (change_stage(STAGE_WAITING, STAGE_STARTING)) {
        delayed.start();
        STORE_RELEASE(delayed.stage, STAGE_OVER);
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

void delayed_start_schedule(void (*start)(void))
{
    if (delayed_start_was_scheduled())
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
    memset(&delayed, 0, sizeof delayed);
}
