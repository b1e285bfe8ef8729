#include "daemon/host/process_tree.h"

#include <unistd.h>

static void add(struct ancestry *ancestry, pid_t pid, uint64_t start_tick)
{
    if (ancestry->count < MAX_ANCESTORS)
        ancestry->items[ancestry->count++] = (struct process_identity){pid, start_tick};
}

/* Its parent has exited, and init or a subreaper has taken it over. It has stayed in its group. */
static bool is_orphan(pid_t pid, pid_t parent)
{
    return getpgid(pid) != pid && getpgid(pid) != getpgid(parent) &&
           (parent == 1 || getsid(pid) != getsid(parent));
}

static void add_ancestors(struct ancestry *ancestry, pid_t parent)
{
    struct process_status status;
    while (parent > 0 && ancestry->count < MAX_ANCESTORS &&
           procfs_process_status(parent, &status) == 0) {
        struct process_identity child = ancestry->items[ancestry->count - 1];
        if (ancestry->orphan.pid == 0 && is_orphan(child.pid, parent))
            ancestry->orphan = child;
        add(ancestry, parent, status.start_tick);
        parent = status.parent;
    }
    pid_t leader = ancestry->orphan.pid > 0 ? getpgid(ancestry->orphan.pid) : 0;
    if (leader > 0 && procfs_process_status(leader, &status) == 0)
        add(ancestry, leader, status.start_tick);
}

pid_t ancestry_trace(struct ancestry *ancestry, pid_t pid, const Profd__Process *claimed)
{
    struct process_status status;
    bool is_seen = pid > 0 && procfs_process_status(pid, &status) == 0;
    add(ancestry, pid, is_seen ? status.start_tick : claimed->start_tick);
    pid_t parent = is_seen ? status.parent : 0;
    /* A short-lived process or its parent may be gone by now. The process's own word was good at
     * its first event, unless it counts pids in another namespace. */
    if ((pid_t)claimed->own_pid == pid)
        parent = (pid_t)claimed->parent_pid;
    add_ancestors(ancestry, parent);
    return parent;
}

void ancestry_offer(struct ancestry *ancestry, struct process_identity other)
{
    struct process_identity orphan = ancestry->orphan;
    if (orphan.pid > 0 && other.pid > 0 && other.start_tick <= orphan.start_tick &&
        getpgid(other.pid) == getpgid(orphan.pid))
        add(ancestry, other.pid, other.start_tick);
}

bool ancestry_has(const struct ancestry *ancestry, struct process_identity process)
{
    for (size_t index = 0; index < ancestry->count; index++) {
        if (ancestry->items[index].pid == process.pid &&
            ancestry->items[index].start_tick == process.start_tick)
            return true;
    }
    return false;
}
