#include "daemon/host/exit_status.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The first form of the kernel's `struct pidfd_info`, which older headers lack. */
struct pidfd_facts {
    uint64_t mask;
    uint64_t cgroup;
    uint32_t ids[11];
    int32_t wait_status;
};

#define PIDFD_GET_FACTS _IOWR(0xFF, 11, struct pidfd_facts)
#define PIDFD_FACT_EXIT ((uint64_t)1 << 3)

int process_open_pidfd(pid_t pid)
{
    return pid > 0 ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
}

bool process_has_exited(struct process_identity process, int pidfd)
{
    struct process_status status;
    if (pidfd >= 0)
        return poll(&(struct pollfd){pidfd, POLLIN, 0}, 1, 0) > 0;
    if (process.pid > 0 && procfs_process_status(process.pid, &status) == 0)
        return status.start_tick != process.start_tick;
    return process.pid > 0 && kill(process.pid, 0) < 0 && errno == ESRCH;
}

bool process_is_running(struct process_identity process, int pidfd)
{
    struct process_status status;
    return !process_has_exited(process, pidfd) && process.pid > 0 &&
           procfs_process_status(process.pid, &status) == 0 && !status.is_exiting &&
           status.state != 'Z';
}

/* To anyone else the status shows as 0, which is also that of a clean exit. */
static bool may_trace(pid_t pid)
{
    char path[64];
    char target = 0;
    snprintf(path, sizeof path, "/proc/%d/exe", pid);
    return readlink(path, &target, 1) >= 0 || errno == ENOENT;
}

int wait_status_from_proc(struct process_identity process)
{
    struct process_status status;
    if (process.pid <= 0 || !may_trace(process.pid) ||
        procfs_process_status(process.pid, &status) < 0 || status.start_tick != process.start_tick)
        return WAIT_STATUS_UNKNOWN;
    return status.state == 'Z' || status.wait_status != 0 ? status.wait_status
                                                          : WAIT_STATUS_UNKNOWN;
}

int wait_status_from_pidfd(int pidfd)
{
    struct pidfd_facts facts = {.mask = PIDFD_FACT_EXIT};
    if (pidfd < 0 || ioctl(pidfd, PIDFD_GET_FACTS, &facts) < 0 || !(facts.mask & PIDFD_FACT_EXIT))
        return WAIT_STATUS_UNKNOWN;
    return facts.wait_status;
}

bool process_is_zombie(int pidfd)
{
    return pidfd >= 0 && (syscall(SYS_pidfd_send_signal, pidfd, 0, NULL, 0) == 0 || errno == EPERM);
}
