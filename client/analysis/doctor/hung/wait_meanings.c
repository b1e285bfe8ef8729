#include "client/analysis/doctor/hung/wait_meanings.h"

static const struct wait_meaning meanings[] = {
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

const struct wait_meaning *wait_meaning(enum wait wait)
{
    return &meanings[wait];
}
