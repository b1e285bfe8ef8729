#include "client/lib/slots.h"

#include "client/lib/ranges.h"
#include "client/lib/resource_limits.h"
#include "client/lib/shared_memory.h"
#include "common/procfs.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

struct slot *slots[REGION_MAX_SLOTS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* after sender, before names */

static struct {
    size_t count;
    struct slot *free[REGION_MAX_SLOTS];
    size_t free_count;
    size_t before_shared; /* so many slots come before the shared one, and are not used again */
    uint64_t last_serial;
    uint32_t epoch;
} pool;

void slots_lock(void)
{
    pthread_mutex_lock(&lock);
}

void slots_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

size_t slots_count(void)
{
    return LOAD_ACQUIRE(pool.count);
}

/* A thread that sees the epoch must also see that the inline path is shut. */
static void set_epoch(struct slot_writer *writer, uint32_t epoch)
{
    if (epoch != 0)
        STORE_RELAXED(writer->inline_limit, 0);
    __atomic_store_n(&writer->epoch, epoch, __ATOMIC_SEQ_CST);
    __atomic_store_n(&writer->limit, 0, __ATOMIC_SEQ_CST);
    if (epoch == 0 && !writer->ranges)
        STORE_RELEASE(writer->inline_limit, MAX_SPAN_DEPTH);
}

void slots_set_epoch(uint32_t epoch)
{
    slots_lock();
    pool.epoch = epoch;
    for (size_t index = 0; index < pool.count; index++)
        set_epoch(&slots[index]->writer, epoch);
    slots_unlock();
}

static void set_name(struct slot *slot, const uint64_t name[2])
{
    STORE_RELEASE(slot->identity.name[0], name[0]);
    STORE_RELEASE(slot->identity.name[1], name[1]);
}

uint64_t slots_new_serial(void)
{
    return __atomic_add_fetch(&pool.last_serial, 1, __ATOMIC_RELAXED);
}

static void reset_writer(struct slot *slot)
{
    struct slot_writer *writer = &slot->writer;
    STORE_RELAXED(writer->depth, 0);
    STORE_RELAXED(writer->unannounced, 0);
    STORE_RELAXED(writer->synced_epoch, UINT32_MAX);
    writer->ring = slot->ring;
    writer->use_tsc = shared_memory.header->use_tsc;
    set_epoch(writer, pool.epoch);
}

static void describe_caller(struct slot *slot, const struct thread_identity *known,
                            uint64_t start_tick)
{
    uint64_t name[2] = {0};
    prctl(PR_GET_NAME, name);
    pid_t tid = (pid_t)syscall(SYS_gettid);
    reset_writer(slot);
    set_name(slot, name);
    STORE_RELEASE(slot->identity.given_name, thread_names_take(tid, start_tick));
    STORE_RELEASE(slot->identity.start, known ? known->start : monotonic_now());
    STORE_RELEASE(slot->identity.tid, (uint64_t)tid);
    STORE_RELEASE(slot->identity.serial, known ? known->serial : slots_new_serial());
}

static struct slot *add_slot(void)
{
    struct slot *slot = pool.count < REGION_MAX_SLOTS ? shared_memory_map_slot(pool.count) : NULL;
    if (slot) {
        slots[pool.count] = slot;
        STORE_RELEASE(pool.count, pool.count + 1);
    }
    return slot;
}

void slots_add_spare(void)
{
    slots_lock();
    struct slot *slot = add_slot();
    if (slot)
        pool.free[pool.free_count++] = slot;
    slots_unlock();
}

struct slot *slots_take(const struct thread_identity *known)
{
    uint64_t start_tick = thread_names_own_start();
    slots_lock();
    struct slot *slot = pool.free_count > 0 ? pool.free[--pool.free_count] : add_slot();
    if (slot)
        describe_caller(slot, known, start_tick);
    slots_unlock();
    return slot;
}

void slots_add_ranges(struct slot *slot, struct ranges *ranges)
{
    slots_lock();
    slot->writer.ranges = ranges;
    STORE_RELAXED(slot->writer.inline_limit, 0);
    STORE_RELAXED(slot->writer.limit, 0);
    slots_unlock();
}

static void drop_ranges(struct slot_writer *writer)
{
    if (writer->ranges)
        munmap(writer->ranges, sizeof *writer->ranges);
    writer->ranges = NULL;
}

bool slots_name_thread(const struct thread_name *name)
{
    slots_lock();
    bool has_slot = false;
    for (size_t index = 0; index < pool.count; index++) {
        struct slot *slot = slots[index];
        if (slot->identity.serial == 0 || slot->identity.tid != (uint64_t)name->tid)
            continue;
        STORE_RELEASE(slot->identity.given_name, name->handle);
        STORE_RELEASE(slot->wants_describing, 1);
        has_slot = true;
    }
    bool is_kept = has_slot || thread_names_keep(name);
    slots_unlock();
    return is_kept;
}

struct slot *slots_take_shared(void)
{
    slots_lock();
    struct slot *slot = add_slot();
    if (slot) {
        reset_writer(slot);
        pool.before_shared = pool.count - 1;
        pool.free_count = 0;
    }
    slots_unlock();
    return slot;
}

static bool is_before_shared(const struct slot *slot)
{
    for (size_t index = 0; index < pool.before_shared; index++) {
        if (slots[index] == slot)
            return true;
    }
    return false;
}

static void release(struct slot *slot)
{
    drop_ranges(&slot->writer);
    STORE_RELEASE(slot->identity.serial, 0);
    STORE_RELEASE(slot->wants_describing, 1);
    if (!is_before_shared(slot))
        pool.free[pool.free_count++] = slot;
}

void slots_give_back(struct slot *slot)
{
    slots_lock();
    release(slot);
    slots_unlock();
}

static void refresh(struct slot *slot)
{
    uint64_t serial = LOAD_ACQUIRE(slot->identity.serial);
    pid_t tid = (pid_t)LOAD_ACQUIRE(slot->identity.tid);
    if (serial == 0)
        return;
    uint64_t name[2] = {0};
    bool has_name = procfs_thread_name(tid, (char *)name) == 0;
    bool is_gone = !has_name && syscall(SYS_tgkill, getpid(), tid, 0) < 0 && errno == ESRCH;

    slots_lock();
    bool is_same = slot->identity.serial == serial;
    if (is_same && is_gone) {
        release(slot);
    } else if (is_same && has_name && memcmp(name, slot->identity.name, sizeof name) != 0) {
        set_name(slot, name);
        STORE_RELEASE(slot->wants_describing, 1);
    }
    slots_unlock();
}

void slots_refresh(void)
{
    size_t count = slots_count();
    for (size_t index = 0; index < count; index++)
        refresh(slots[index]);
}

/* The ranges stay mapped: the pointers to them are in memory that the parent may be changing. */
void slots_drop(void)
{
    for (size_t index = 0; index < pool.count; index++)
        munmap(slots[index], limits.slot);
    pool.count = 0;
    pool.free_count = 0;
    pool.before_shared = 0;
    pool.epoch = 0;
}
