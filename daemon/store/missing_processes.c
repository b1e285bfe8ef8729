#include "daemon/store/missing_processes.h"

#include "daemon/host/exit_status.h"
#include "daemon/host/host_clock.h"
#include "daemon/store/state.h"

#include <unistd.h>

#define FIRST_CHECK_PERIOD (100 * MILLISECOND)
#define LATER_CHECK_PERIOD SECOND

struct loading {
    struct store *store;
    bool is_watched;
};

/* A pid that the daemon cannot see is 0. After an exec, the pid comes back with another stream. */
static struct missing_process *find(const struct missing_processes *all, int64_t pid,
                                    const uint8_t *id)
{
    for (struct missing_process *missing = all->items; missing < all->items + all->count;
         missing++) {
        if (pid > 0 ? missing->process.subject.pid == pid
                    : memcmp(missing->stream_id, id, STREAM_ID_SIZE) == 0)
            return missing;
    }
    return NULL;
}

static void forget(struct missing_processes *all, struct missing_process *missing)
{
    if (missing->pidfd >= 0)
        close(missing->pidfd);
    *missing = all->items[--all->count];
}

static void load(void *context, const struct recalled_process *process)
{
    const struct loading *loading = context;
    struct missing_processes *all = &loading->store->missing;
    struct missing_process *known = find(all, process->pid, process->stream_id);
    if (known && !loading->is_watched)
        return;
    if (known)
        forget(all, known);
    if (!ARRAY_RESERVE(all->items, all->capacity, all->count + 1))
        return;
    struct missing_process *missing = &all->items[all->count++];
    *missing = (struct missing_process){
        .process = {.subject =
                        trigger_subject(process->uid, process->pid, process->name, process->job),
                    .end = process->end,
                    .parent = (pid_t)process->parent_pid,
                    .rank = process->rank,
                    .time = process->last_time,
                    .start_of_work = process->last_time,
                    .is_watched = loading->is_watched},
        .pidfd = process_open_pidfd((pid_t)process->pid)};
    memcpy(missing->stream_id, process->stream_id, STREAM_ID_SIZE);
    steps_recall(&missing->steps, process->steps, process->step_count);
    if (missing->steps.is_open)
        missing->process.start_of_work = missing->steps.start;
}

void missing_load(struct store *store, struct open_session *open)
{
    bool is_watched = open == store_find_recent(store) && !writer_status(open->writer).is_paused;
    writer_visit_missing(open->writer, load, &(struct loading){store, is_watched});
    store->missing.next_check = monotonic_now() + FIRST_CHECK_PERIOD;
}

void missing_see_join(struct store *store, struct stored_stream *stream)
{
    const uint8_t *id = stream->source.hello->id.data;
    struct missing_process *missing = find(&store->missing, stream->source.pid, id);
    if (!missing)
        return;
    if (missing->process.is_watched && memcmp(missing->stream_id, id, STREAM_ID_SIZE) == 0) {
        struct process_history *history = &stream->history;
        stream->steps = missing->steps;
        history->has_made_span |= missing->process.end.has_made_span;
        history->has_made_step |= missing->process.end.has_made_step;
        history->came_as_worker |= missing->process.end.is_worker;
    }
    forget(&store->missing, missing);
    /* Someone may be waiting for all to be back. */
    commit_schedule(&store->commit, 0);
}

void missing_end_in_session(struct store *store, struct open_session *open)
{
    if (!writer_has_missing(open->writer))
        return;
    LIST_FOR_EACH (struct stored_stream, stream, &store->streams) {
        if (store_follows(open, stream))
            writer_add_stream(open->writer, &stream->source);
    }
    writer_close_missing(open->writer, host_now());
    commit_schedule(&store->commit, COMMIT_PERIOD);
}

/* It may have connected just before it ended, so the loop gets until the next check to say so. */
static bool has_ended_unseen(struct missing_process *missing)
{
    bool was_gone = missing->is_gone;
    pid_t pid = missing->process.subject.pid;
    missing->is_gone = pid > 0 ? procfs_has_ended(pid) : daemon_uptime() > UNSEEN_PATIENCE;
    return was_gone;
}

void missing_tick(struct store *store)
{
    struct missing_processes *all = &store->missing;
    bool has_closed = false;
    for (size_t index = all->count; index-- > 0;) {
        struct missing_process *missing = &all->items[index];
        if (!has_ended_unseen(missing)) {
            steps_check_missing(store, missing);
            continue;
        }
        RECORDING_FOR_EACH (open, store, NULL) {
            if (!has_closed && open->error == 0)
                missing_end_in_session(store, open);
        }
        has_closed = true;
        exits_add(store, &missing->process, missing->pidfd, WAIT_STATUS_UNKNOWN);
        forget(all, missing);
        commit_schedule(&store->commit, 0);
    }
    int64_t period = daemon_uptime() < 2 * RECONNECT_TIME ? FIRST_CHECK_PERIOD : LATER_CHECK_PERIOD;
    all->next_check = all->count > 0 ? monotonic_now() + period : INT64_MAX;
}

void missing_free(struct missing_processes *all)
{
    while (all->count > 0)
        forget(all, all->items);
    free(all->items);
}
