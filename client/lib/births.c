#include "client/lib/births.h"

#include "client/include/profd_threads.h"
#include "client/lib/birth_stacks.h"
#include "client/lib/lifecycle.h"
#include "client/lib/ring_writer.h"
#include "client/lib/shared_memory.h"
#include "client/lib/slots.h"
#include "common/clock.h"
#include "common/list.h"
#include "common/procfs.h"
#include "proto/profd.pb-c.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#define SENDER_PATIENCE (10 * MILLISECOND)

struct tracked_thread {
    struct list link;
    struct profd_birth birth;
    struct thread_identity identity;
    profd_name_t stack; /* NAME_UNNAMED if nothing recorded when it was created */
};

/* Its holder is the shared slot's one writer. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* after start, before modules */

static struct {
    struct slot *slot;
    struct list living;
    size_t living_count;
} births = {.living = {&births.living, &births.living}};

void births_lock(void)
{
    pthread_mutex_lock(&lock);
}

void births_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static void count_loss(void)
{
    shared_memory_count_loss(&shared_memory.header->losses[PROFD__LOSS_REASON__THREADS], 1, 0);
}

/* False if it was wanted and did not fit. */
static bool report(const struct thread_identity *identity, uint64_t news)
{
    if (!ring_writer_sync(births.slot))
        return true;
    const size_t size = sizeof *identity;
    struct record_parts parts = {.kind = RECORD_TRACKED_THREAD,
                                 .first = births.slot->writer.synced_epoch,
                                 .second = news,
                                 .first_text = {{(const char *)identity, size}, size}};
    return ring_writer_shared(births.slot, &parts, news != TRACKED_LIVES);
}

static void forget(struct tracked_thread *thread)
{
    list_remove(&thread->link);
    births.living_count--;
}

/* ---- In the creator ---- */

static bool has_shared_slot(void)
{
    if (LOAD_ACQUIRE(births.slot))
        return true;
    births_lock();
    if (!births.slot)
        STORE_RELEASE(births.slot, slots_take_shared());
    births_unlock();
    return LOAD_ACQUIRE(births.slot) != NULL;
}

static void record_creation(struct slot *creator, struct tracked_thread *thread,
                            profd_unwind_t *unwind)
{
    thread->stack = birth_stack_name(unwind);
    /* Those arguments wait for an event of the program's. */
    if (creator->writer.args_go_to_next)
        return;
    ring_writer_point(
        creator, &(struct record_parts){.kind = RECORD_POINT + PROFD__POINT_KIND__THREAD_CREATE,
                                        .first = thread->identity.serial});
}

struct profd_birth *profd_collector_birth_expect(profd_unwind_t *unwind)
{
    struct slot *creator = lifecycle_slot(1);
    if (!creator)
        return NULL;
    ISOLATED_SECTION(section);
    struct tracked_thread *thread = has_shared_slot() ? calloc(1, sizeof *thread) : NULL;
    if (!thread) {
        count_loss();
        return NULL;
    }
    thread->identity.serial = slots_new_serial();
    if (ring_writer_sync(creator))
        record_creation(creator, thread, unwind);
    return &thread->birth;
}

void profd_collector_birth_cancel(struct profd_birth *birth)
{
    ISOLATED_SECTION(section);
    free(CONTAINER_OF(birth, struct tracked_thread, birth));
}

/* ---- In the thread ---- */

/* It allocates nothing: a sanitizer or an allocator may not have been told of the thread yet. */
void profd_collector_birth_finish(struct profd_birth *birth)
{
    ISOLATED_SECTION(section);
    struct tracked_thread *thread = CONTAINER_OF(birth, struct tracked_thread, birth);
    thread->identity.start = monotonic_now();
    thread->identity.tid = (uint64_t)gettid();
    prctl(PR_GET_NAME, thread->identity.name);
    if (!lifecycle_track(thread)) {
        count_loss();
        free(thread);
        return;
    }
    births_lock();
    list_append(&births.living, &thread->link);
    births.living_count++;
    if (thread->stack == NAME_UNNAMED)
        report(&thread->identity, TRACKED_LIVES);
    else if (!report(&thread->identity, thread->stack))
        count_loss();
    births_unlock();
}

void births_end(struct tracked_thread *thread)
{
    uint64_t name[2] = {0};
    prctl(PR_GET_NAME, name);
    births_lock();
    forget(thread);
    memcpy(thread->identity.name, name, sizeof name);
    if (!report(&thread->identity, TRACKED_ENDS))
        count_loss();
    births_unlock();
    free(thread);
}

struct slot *births_take_slot(struct tracked_thread *thread)
{
    births_lock();
    struct slot *slot = slots_take(&thread->identity);
    if (slot)
        forget(thread);
    births_unlock();
    if (slot)
        free(thread);
    return slot;
}

/* ---- In the sender ---- */

/* The lock's holder may be waiting for the sender, for room in the ring or in order to fork. */
static bool lock_soon(void)
{
    struct timespec deadline = timespec_of(clock_read(CLOCK_REALTIME) + SENDER_PATIENCE);
    return pthread_mutex_timedlock(&lock, &deadline) == 0;
}

static struct tracked_thread *first_living(void)
{
    return list_is_empty(&births.living)
               ? NULL
               : CONTAINER_OF(births.living.next, struct tracked_thread, link);
}

/* Makes the first thread the last, unless it has gone since its name was read. */
static void refresh_first(const struct thread_identity *now, bool should_report)
{
    struct tracked_thread *thread = first_living();
    if (!thread || thread->identity.serial != now->serial)
        return;
    list_remove(&thread->link);
    list_append(&births.living, &thread->link);
    bool is_renamed = memcmp(now->name, thread->identity.name, sizeof now->name) != 0;
    if ((should_report || is_renamed) && report(now, TRACKED_LIVES))
        thread->identity = *now;
}

/* No thread's start or end waits while /proc is read. */
void births_refresh(bool should_report_all)
{
    if (!LOAD_ACQUIRE(births.slot) || !lock_soon())
        return;
    for (size_t left = births.living_count; left > 0 && first_living(); left--) {
        struct thread_identity now = first_living()->identity;
        births_unlock();
        uint64_t name[2] = {0};
        if (procfs_thread_name((pid_t)now.tid, (char *)name) == 0)
            memcpy(now.name, name, sizeof name);
        if (!lock_soon())
            return;
        refresh_first(&now, should_report_all);
    }
    births_unlock();
}

void births_drop(void)
{
    LIST_FOR_EACH (struct tracked_thread, thread, &births.living)
        free(thread);
    list_init(&births.living);
    births.living_count = 0;
    births.slot = NULL;
    birth_stacks_drop();
}
