/* The kernel lets only a process of one thread enter some namespaces. A call that it refuses
 * changes nothing, so it is made again without libprofd's thread. */
#include "client/collectors/preload/interposing.h"
#include "client/include/profd_python.h"

#include <errno.h>
#include <sched.h>

/* The program may have brought a libprofd.so.1 of its own, which need not have these. */
#pragma weak profd_collector_dismiss_thread
#pragma weak profd_collector_recall_thread

INTERPOSES(unshare)
INTERPOSES(setns)

static bool has_made_way(int result)
{
    return result < 0 && (errno == EINVAL || errno == EUSERS) && profd_collector_dismiss_thread &&
           profd_collector_dismiss_thread();
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
EXPORTED int unshare(int flags)
{
    int result = NEXT(unshare)(flags);
    if (has_made_way(result)) {
        result = NEXT(unshare)(flags);
        profd_collector_recall_thread();
    }
    return result;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
EXPORTED int setns(int descriptor, int kind)
{
    int result = NEXT(setns)(descriptor, kind);
    if (has_made_way(result)) {
        result = NEXT(setns)(descriptor, kind);
        profd_collector_recall_thread();
    }
    return result;
}
