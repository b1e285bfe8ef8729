/* Notices that a Python interpreter is starting, whatever its options and its path.
 *
 * A constructor is too early for any call into Python, and also runs in programs that only link it.
 * But every CPython asks whether its standard streams are terminals, just before its first module.
 */
#include "client/collectors/preload/interposing.h"
#include "client/include/profd_python.h"

#include <errno.h>
#include <unistd.h>

/* The program may have brought a libprofd.so.1 of its own, which need not have these. */
#pragma weak profd_collector_follow_audit_events
#pragma weak profd_collector_follow_python_forks
#pragma weak profd_collector_start_soon

extern void *PyGILState_GetThisThreadState(void) __attribute__((weak));
extern int Py_AddPendingCall(int (*call)(void *unused), void *unused) __attribute__((weak));

INTERPOSES(isatty)

/* Once, on the main thread and with the GIL. */
static int on_first_bytecode(void *unused)
{
    (void)unused;
    if (!profd_collector_start_soon())
        return 0;
    profd_collector_follow_python_forks(true);
    profd_collector_follow_audit_events();
    return 0;
}

static void notice_python(void)
{
    static bool has_noticed;
    if (!PyGILState_GetThisThreadState || !Py_AddPendingCall || !profd_collector_start_soon ||
        LOAD_RELAXED(has_noticed) || !PyGILState_GetThisThreadState() ||
        __atomic_exchange_n(&has_noticed, true, __ATOMIC_RELAXED))
        return;
    int saved_errno = errno;
    Py_AddPendingCall(on_first_bytecode, NULL);
    errno = saved_errno;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
EXPORTED int isatty(int descriptor)
{
    notice_python();
    return NEXT(isatty)(descriptor);
}
