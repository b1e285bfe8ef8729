#include "daemon/deaths.h"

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

/* To anyone else the status shows as 0, which is also that of a clean exit. */
static bool may_trace(pid_t pid)
{
    char path[64];
    char target = 0;
    snprintf(path, sizeof path, "/proc/%d/exe", pid);
    return readlink(path, &target, 1) >= 0 || errno == ENOENT;
}

int death_status_from_proc(const struct stream *stream)
{
    pid_t pid = (pid_t)stream->source.pid;
    struct process_status status;
    if (pid <= 0 || !may_trace(pid) || procfs_process_status(pid, &status) < 0 ||
        status.start_tick != stream->ancestors[0].start_tick)
        return WAIT_STATUS_UNKNOWN;
    return status.state == 'Z' || status.wait_status != 0 ? status.wait_status
                                                          : WAIT_STATUS_UNKNOWN;
}

int death_status_from_pidfd(int pidfd)
{
    struct pidfd_facts facts = {.mask = PIDFD_FACT_EXIT};
    if (pidfd < 0 || ioctl(pidfd, PIDFD_GET_FACTS, &facts) < 0 || !(facts.mask & PIDFD_FACT_EXIT))
        return WAIT_STATUS_UNKNOWN;
    return facts.wait_status;
}

int death_status(const struct stream *stream)
{
    int status = stream->end.wait_status;
    return status == WAIT_STATUS_UNKNOWN ? death_status_from_pidfd(stream->pidfd) : status;
}

bool death_awaits_reaping(int pidfd)
{
    return pidfd >= 0 && (syscall(SYS_pidfd_send_signal, pidfd, 0, NULL, 0) == 0 || errno == EPERM);
}
