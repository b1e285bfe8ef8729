#include "daemon/lineage.h"

#include "common/job_id.h"

#include <unistd.h>

static void add(struct stream *stream, struct ancestor ancestor)
{
    if (stream->ancestor_count < MAX_ANCESTORS)
        stream->ancestors[stream->ancestor_count++] = ancestor;
}

/* Its parent has exited, and init or a subreaper has taken it over. It has stayed in its group. */
static bool is_orphan(pid_t pid, pid_t parent)
{
    return getpgid(pid) != pid && getpgid(pid) != getpgid(parent) &&
           (parent == 1 || getsid(pid) != getsid(parent));
}

static void add_if_possible_ancestor(struct stream *stream, struct ancestor orphan,
                                     struct ancestor other)
{
    if (other.pid > 0 && other.start_tick <= orphan.start_tick &&
        getpgid(other.pid) == getpgid(orphan.pid))
        add(stream, other);
}

/* The kernel no longer knows whom an orphan descends from. It counts as a descendant of its group's
 * leader, and of the earlier processes of its group that a session names. */
static void add_lost_ancestors(struct stream *stream, struct ancestor orphan)
{
    LIST_FOR_EACH (struct session, session, &stream->daemon->sessions) {
        const struct session_filter *filter = &session->settings.filter;
        if (!filter->run_token[0])
            add_if_possible_ancestor(
                stream, orphan,
                (struct ancestor){(pid_t)filter->pid, (uint64_t)filter->pid_start_tick});
    }
    struct process_status leader;
    pid_t group = getpgid(orphan.pid);
    if (group > 0 && procfs_process_status(group, &leader) == 0)
        add(stream, (struct ancestor){group, leader.start_tick});
}

void lineage_trace(struct stream *stream)
{
    const Profd__Process *claimed = stream->source.hello->process;
    pid_t pid = (pid_t)stream->source.pid;
    struct process_status status;
    pid_t parent = 0;
    if (pid > 0 && procfs_process_status(pid, &status) == 0) {
        add(stream, (struct ancestor){pid, status.start_tick});
        parent = status.parent;
    } else {
        add(stream, (struct ancestor){pid, claimed->start_tick});
    }
    /* A short-lived process or its parent may be gone by now. The process's own word was good at
     * its first event, unless it counts pids in another namespace. */
    if ((pid_t)claimed->own_pid == pid)
        parent = (pid_t)claimed->parent_pid;
    stream->source.parent_pid = parent;
    struct ancestor orphan = {0};
    while (parent > 0 && stream->ancestor_count < MAX_ANCESTORS &&
           procfs_process_status(parent, &status) == 0) {
        struct ancestor child = stream->ancestors[stream->ancestor_count - 1];
        if (orphan.pid == 0 && is_orphan(child.pid, parent))
            orphan = child;
        add(stream, (struct ancestor){parent, status.start_tick});
        parent = status.parent;
    }
    if (orphan.pid > 0)
        add_lost_ancestors(stream, orphan);
}

static bool descends_from(const struct stream *stream, const struct session_filter *filter)
{
    for (size_t index = 0; index < stream->ancestor_count; index++) {
        if (stream->ancestors[index].pid == filter->pid &&
            stream->ancestors[index].start_tick == (uint64_t)filter->pid_start_tick)
            return true;
    }
    return false;
}

static bool has_run_token(const Profd__Process *process, const char *token)
{
    for (size_t index = 0; index < process->n_run_tokens && token[0]; index++) {
        if (strcmp(process->run_tokens[index], token) == 0)
            return true;
    }
    return false;
}

bool lineage_matches(const struct stream *stream, const struct session_filter *filter)
{
    const Profd__Process *process = stream->source.hello->process;
    if (filter->job[0] && !job_ids_match(filter->job, process->job))
        return false;
    if (filter->pid == 0 && !filter->run_token[0])
        return true;
    return descends_from(stream, filter) || has_run_token(process, filter->run_token);
}

size_t lineage_count_matches(struct daemon *daemon, const struct session_filter *filter)
{
    size_t count = 0;
    LIST_FOR_EACH (struct stream, stream, &daemon->streams)
        count += lineage_matches(stream, filter);
    return count;
}
