#include "client/lib/thread_names.h"

#include "client/include/profd_nvtx.h"
#include "client/lib/isolation.h"
#include "client/lib/shared_memory.h"
#include "client/lib/slots.h"
#include "common/procfs.h"
#include "proto/profd.pb-c.h"

#include <sys/syscall.h>
#include <unistd.h>

static struct thread_name waiting[REGION_MAX_SLOTS];
static size_t waiting_count;

static bool is_own_thread(pid_t tid)
{
    return syscall(SYS_tgkill, getpid(), tid, 0) == 0;
}

static uint64_t start_tick_of(pid_t tid)
{
    struct process_status status;
    return procfs_process_status(tid, &status) == 0 ? status.start_tick : 0;
}

static struct thread_name *find(pid_t tid)
{
    for (size_t index = 0; index < waiting_count; index++) {
        if (waiting[index].tid == tid)
            return &waiting[index];
    }
    return NULL;
}

static void forget(struct thread_name *entry)
{
    *entry = waiting[waiting_count - 1];
    STORE_RELAXED(waiting_count, waiting_count - 1);
}

static void forget_ended(void)
{
    for (size_t index = waiting_count; index-- > 0;) {
        if (!is_own_thread(waiting[index].tid))
            forget(&waiting[index]);
    }
}

uint64_t thread_names_own_start(void)
{
    return LOAD_RELAXED(waiting_count) > 0 ? start_tick_of(gettid()) : 0;
}

bool thread_names_keep(const struct thread_name *name)
{
    struct thread_name *earlier = find(name->tid);
    if (earlier)
        forget(earlier);
    if (waiting_count == COUNT_OF(waiting))
        forget_ended();
    if (waiting_count == COUNT_OF(waiting))
        return false;
    waiting[waiting_count] = *name;
    STORE_RELAXED(waiting_count, waiting_count + 1);
    return true;
}

uint32_t thread_names_take(pid_t tid, uint64_t start_tick)
{
    struct thread_name *entry = find(tid);
    if (!entry)
        return 0;
    bool is_another = start_tick && entry->start_tick && start_tick != entry->start_tick;
    uint32_t handle = is_another ? 0 : entry->handle;
    forget(entry);
    return handle;
}

void profd_collector_name_thread(uint32_t tid, profd_name_t name)
{
    ISOLATED_SECTION(section);
    if ((void *)section.thread == &ignored_thread_stand_in || !is_own_thread((pid_t)tid))
        return;
    struct thread_name given = {(pid_t)tid, name, start_tick_of((pid_t)tid)};
    if (!slots_name_thread(&given) && slots_count() > 0)
        shared_memory_count_loss(&shared_memory.header->losses[PROFD__LOSS_REASON__NAME_OVERFLOW],
                                 1, 0);
}
