/* Python's forks. From 3.12 on one warns if it sees another thread, so ours steps aside; and the
 * child may have stacks to sample, whether or not it ever emits. */
#include "client/include/profd_python.h"
#include "client/lib/delayed_start.h"
#include "client/lib/isolation.h"
#include "client/lib/python_symbol.h"
#include "common/procfs.h"

#include <pthread.h>
#include <unistd.h>

enum {
    FIRST_VERSION_THAT_WARNS = 0x030c0000,
    MOST_RECALL_DELAYS = 100000,
};

static struct {
    void *(*running_state)(void);
    void *(*own_state)(void);
    void *(*frame)(void);
    int (*add_pending_call)(int (*call)(void *unused), void *unused);
    bool warns;
} python;

/* Only a thread that holds the GIL, or a child's only thread, touches this. */
static struct {
    bool starts_every_child;
    bool has_started_ancestor;
    void *frame; /* only ever compared */
    unsigned delays;
} forking;

/* A fork without it is some library's, and its child runs no Python. */
static bool holds_gil(void)
{
    void *state = python.running_state();
    return state && state == python.own_state();
}

/* Pending calls run on the main thread. A fork on another warns of the program's own threads. */
static bool would_warn(void)
{
    return python.warns && gettid() == getpid();
}

static bool has_started_or_will(void)
{
    return profd_collector_has_started() || delayed_start_was_scheduled();
}

static void before_fork(void)
{
    if (holds_gil() && has_started_or_will())
        forking.has_started_ancestor = true;
}

/* Otherwise Python warns anyway. The thread that starts the library may have made the sender. */
static bool has_no_other_threads_than_ours(void)
{
    ISOLATED_SECTION(section);
    int64_t most = delayed_start_has_thread() ? 3 : 2;
    struct process_status status;
    return procfs_process_status(0, &status) < 0 || status.thread_count <= most;
}

/* Some versions count the threads after all handlers have run, so this waits for fork to return. */
static int recall_thread(void *unused)
{
    if (python.frame() == forking.frame || ++forking.delays > MOST_RECALL_DELAYS ||
        python.add_pending_call(recall_thread, unused) < 0)
        profd_collector_recall_thread();
    return 0;
}

/* Python counts after the fork, and by then a library such as OpenBLAS has ended its threads. */
static void after_fork_in_parent(void)
{
    if (!holds_gil() || !would_warn() || !has_started_or_will() ||
        !has_no_other_threads_than_ours() || !profd_collector_dismiss_thread())
        return;
    forking.frame = python.frame();
    forking.delays = 0;
    if (python.add_pending_call(recall_thread, NULL) < 0)
        profd_collector_recall_thread();
}

void profd_collector_start_worker(void)
{
    if (forking.has_started_ancestor)
        profd_collector_start_soon();
}

static void after_fork_in_child(void)
{
    if (forking.starts_every_child && holds_gil())
        profd_collector_start_worker();
}

static void follow_forks(void)
{
    void *running_state = python_symbol("PyThreadState_GetUnchecked");
    python.running_state =
        running_state ? running_state : python_symbol("_PyThreadState_UncheckedGet");
    python.own_state = python_symbol("PyGILState_GetThisThreadState");
    python.frame = python_symbol("PyEval_GetFrame");
    python.add_pending_call = python_symbol("Py_AddPendingCall");
    const unsigned long *version = python_symbol("Py_Version");
    python.warns = version && *version >= FIRST_VERSION_THAT_WARNS;
    /* These come later than the library's own handlers, and so run outside them. */
    if (python.running_state && python.own_state && python.frame && python.add_pending_call)
        pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

void profd_collector_follow_python_forks(bool starts_every_child)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    ISOLATED_SECTION(section);
    forking.starts_every_child |= starts_every_child;
    pthread_once(&once, follow_forks);
}
