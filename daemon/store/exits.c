#include "daemon/store/exits.h"

#include "daemon/host/exit_status.h"
#include "daemon/store/state.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

/* The kernel tells strangers how a process ended only once its parent has reaped it. The end is
 * judged without that after the first time, and given up after the second. */
#define REAPING_TIME SECOND
#define ZOMBIE_TIMEOUT (10 * MINUTE)

/* From a parent's dismissal of its workers to its own exit. */
#define PARENT_TIMEOUT (4 * SECOND)

#define CHECK_PERIOD (100 * MILLISECOND)

/* Each may hold a descriptor. */
enum {
    MAX_PENDING_EXITS = 256
};

/* One that waits for its manner to be known, or for its parent's. */
struct pending_exit {
    struct process_exit process;
    int pidfd;
    int64_t noticed; /* on the monotonic clock */
};

static void take_status(struct process_end *end, int wait_status)
{
    end->is_known = wait_status != WAIT_STATUS_UNKNOWN;
    end->exit_signal = end->is_known && WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
    end->exit_status = end->is_known && WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0;
}

static bool depends_on_parent(struct process_end end)
{
    bool is_failure = process_end_is_failure(&end);
    end.has_parent_succeeded = true;
    return is_failure != process_end_is_failure(&end);
}

static void judge(struct store *store, struct pending_exit *pending)
{
    if (!pending->process.is_watched || !process_end_is_failure(&pending->process.end))
        return;
    pending->process.is_watched = false;
    triggers_see_death(store, &pending->process);
}

static void close_exit(struct store *store, size_t index)
{
    struct pending_exits *exits = &store->exits;
    struct pending_exit *pending = &exits->items[index];
    judge(store, pending);
    if (pending->pidfd >= 0)
        close(pending->pidfd);
    memmove(pending, pending + 1, (--exits->count - index) * sizeof *pending);
}

void exits_learn_status(struct store *store, pid_t pid, int wait_status)
{
    RECORDING_FOR_EACH (open, store, NULL)
        writer_note_late_end(open->writer, pid, wait_status);
    commit_schedule(&store->commit, COMMIT_PERIOD);
    for (size_t index = 0; index < store->exits.count; index++) {
        struct process_exit *process = &store->exits.items[index].process;
        if (process->subject.pid == pid && !process->end.is_known)
            take_status(&process->end, wait_status);
    }
}

/* True once there is no more to wait for. */
static bool look_at(struct store *store, struct pending_exit *pending)
{
    const struct process_end *end = &pending->process.end;
    int status = end->is_known ? WAIT_STATUS_UNKNOWN : wait_status_from_pidfd(pending->pidfd);
    if (status != WAIT_STATUS_UNKNOWN)
        exits_learn_status(store, pending->process.subject.pid, status);
    int64_t waited = monotonic_now() - pending->noticed;
    if (end->is_known)
        return !depends_on_parent(*end) || waited > PARENT_TIMEOUT;
    /* `profctl run` may know, and says so when the others have come back. */
    if (waited < REAPING_TIME + (end->was_unwatched ? RECONNECT_TIME : 0))
        return false;
    judge(store, pending);
    return waited > ZOMBIE_TIMEOUT || !process_is_zombie(pending->pidfd);
}

void exits_tick(struct store *store)
{
    struct pending_exits *exits = &store->exits;
    for (size_t index = 0; index < exits->count;) {
        if (look_at(store, &exits->items[index]))
            close_exit(store, index);
        else
            index++;
    }
    exits->next_check = exits->count > 0 ? monotonic_now() + CHECK_PERIOD : INT64_MAX;
}

void exits_add(struct store *store, const struct process_exit *process, int pidfd, int wait_status)
{
    struct pending_exits *exits = &store->exits;
    struct pending_exit added = {.process = *process, .noticed = monotonic_now(), .pidfd = -1};
    take_status(&added.process.end, wait_status);
    for (size_t index = 0; index < exits->count && wait_status == 0; index++) {
        struct pending_exit *child = &exits->items[index];
        child->process.end.has_parent_succeeded |= child->process.parent == process->subject.pid;
    }
    bool is_clear = added.process.end.is_known && !depends_on_parent(added.process.end);
    if (!is_clear && exits->count == MAX_PENDING_EXITS)
        close_exit(store, 0);
    if (is_clear || !ARRAY_RESERVE(exits->items, exits->capacity, exits->count + 1)) {
        judge(store, &added);
        return;
    }
    if (!added.process.end.is_known && pidfd >= 0)
        added.pidfd = fcntl(pidfd, F_DUPFD_CLOEXEC, 0);
    if (exits->count == 0)
        exits->next_check = 0;
    exits->items[exits->count++] = added;
}

void exits_see_stream(struct store *store, const struct stored_stream *stream,
                      const struct stream_end *end)
{
    const struct process_history *history = &stream->history;
    const Profd__Stream *hello = stream->source.hello;
    struct open_session *recent = triggers_watching(store, stream);
    struct stream_activity activity =
        recent ? writer_activity(recent->writer, &stream->source) : (struct stream_activity){0};
    int64_t time = end->time ? end->time : end->noticed;
    struct process_exit process = {
        .subject = trigger_subject_of(&stream->source),
        .end = {.has_called_exit = strcmp(end->reason, "exit") == 0,
                .lifetime = time - ((int64_t)hello->start - hello->time_namespace_offset),
                .is_in_span = activity.is_in_span,
                .is_in_step = activity.is_in_step,
                .has_made_span = history->has_made_span,
                .has_made_step = history->has_made_step || activity.is_in_step,
                .is_worker = history_is_worker(&store->streams, stream)},
        .is_watched = recent != NULL,
        .parent = (pid_t)stream->source.parent_pid,
        .rank = history->rank,
        .time = time,
        .start_of_work = start_of_work(&stream->steps, time),
        .last_span_end = history->last_span_end,
        .last_error = history->last_error};
    exits_add(store, &process, stream->pidfd,
              end->wait_status ? *end->wait_status : WAIT_STATUS_UNKNOWN);
}

void exits_close_all(struct store *store)
{
    exits_tick(store);
    while (store->exits.count > 0)
        close_exit(store, 0);
}
