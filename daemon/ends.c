/* The ends of processes, on the store thread, until enough is known of each to judge it. */
#include "daemon/jobs.h"

#include "daemon/deaths.h"
#include "schema/writer/ends.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

/* The kernel tells strangers how a process ended only once its parent has reaped it. The end is
 * judged without that after the first time, and given up after the second. */
#define REAPING_TIME SECOND
#define ZOMBIE_PATIENCE (10 * MINUTE)

/* From a parent's dismissal of its workers to its own exit. */
#define PARENT_PATIENCE (4 * SECOND)

#define LOOK_PERIOD (100 * MILLISECOND)

/* Each may hold a descriptor. */
enum {
    MAX_OPEN_ENDS = 256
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

static void judge(struct store *store, struct open_end *open)
{
    if (!open->death.is_watched || !process_end_is_failure(&open->death.end))
        return;
    open->death.is_watched = false;
    triggers_see_death(store, &open->death);
}

static void close_end(struct store *store, size_t index)
{
    struct end_books *books = &store->ends;
    struct open_end *open = &books->items[index];
    judge(store, open);
    if (open->pidfd >= 0)
        close(open->pidfd);
    memmove(open, open + 1, (--books->count - index) * sizeof *open);
}

void ends_learn(struct store *store, pid_t pid, int wait_status)
{
    for (struct open_session *open = store->sessions; open; open = open->next) {
        if (open->session)
            writer_note_late_end(open->writer, pid, wait_status);
    }
    store_schedule_commit(store, COMMIT_PERIOD);
    for (size_t index = 0; index < store->ends.count; index++) {
        struct death *death = &store->ends.items[index].death;
        if (death->subject.pid == pid && !death->end.is_known)
            take_status(&death->end, wait_status);
    }
}

/* True once there is no more to wait for. */
static bool look_at(struct store *store, struct open_end *open)
{
    const struct process_end *end = &open->death.end;
    int status = end->is_known ? WAIT_STATUS_UNKNOWN : death_status_from_pidfd(open->pidfd);
    if (status != WAIT_STATUS_UNKNOWN)
        ends_learn(store, open->death.subject.pid, status);
    int64_t waited = monotonic_now() - open->noticed;
    if (end->is_known)
        return !depends_on_parent(*end) || waited > PARENT_PATIENCE;
    /* `profctl run` may know, and says so when the others have come back. */
    if (waited < REAPING_TIME + (end->was_unwatched ? RETURNING_TIME : 0))
        return false;
    judge(store, open);
    return waited > ZOMBIE_PATIENCE || !death_awaits_reaping(open->pidfd);
}

void ends_tick(struct store *store)
{
    struct end_books *books = &store->ends;
    for (size_t index = 0; index < books->count;) {
        if (look_at(store, &books->items[index]))
            close_end(store, index);
        else
            index++;
    }
    books->next_look = monotonic_now() + LOOK_PERIOD;
}

int64_t ends_next_look(const struct store *store)
{
    return store->ends.count > 0 ? store->ends.next_look : INT64_MAX;
}

void ends_add(struct store *store, const struct death *death, int pidfd, int wait_status)
{
    struct end_books *books = &store->ends;
    struct open_end added = {.death = *death, .noticed = monotonic_now(), .pidfd = -1};
    take_status(&added.death.end, wait_status);
    for (size_t index = 0; index < books->count && wait_status == 0; index++) {
        struct open_end *child = &books->items[index];
        child->death.end.has_parent_succeeded |= child->death.parent == death->subject.pid;
    }
    bool is_clear = added.death.end.is_known && !depends_on_parent(added.death.end);
    if (!is_clear && books->count == MAX_OPEN_ENDS)
        close_end(store, 0);
    if (is_clear || !ARRAY_RESERVE(books->items, books->capacity, books->count + 1)) {
        judge(store, &added);
        return;
    }
    if (!added.death.end.is_known && pidfd >= 0)
        added.pidfd = fcntl(pidfd, F_DUPFD_CLOEXEC, 0);
    books->items[books->count++] = added;
}

void ends_see_stream(struct store *store, const struct stream *stream, const struct stream_end *end)
{
    const struct conduct *conduct = &stream->store.conduct;
    const Profd__Stream *hello = stream->source.hello;
    struct open_session *recent = triggers_watching(store, stream);
    struct stream_activity activity =
        recent ? writer_activity(recent->writer, &stream->source) : (struct stream_activity){0};
    int64_t time = end->time ? end->time : end->noticed;
    struct death death = {
        .subject = trigger_subject_of(stream),
        .end = {.has_called_exit = strcmp(end->reason, "exit") == 0,
                .lifetime = time - ((int64_t)hello->start - hello->time_namespace_offset),
                .is_in_span = activity.is_in_span,
                .is_in_step = activity.is_in_step,
                .has_made_span = conduct->has_made_span,
                .has_made_step = conduct->has_made_step || activity.is_in_step,
                .is_worker = conduct_is_worker(store, stream)},
        .is_watched = recent != NULL,
        .parent = (pid_t)stream->source.parent_pid,
        .rank = conduct->rank,
        .time = time,
        .start_of_work = start_of_work(stream, time),
        .last_span_end = conduct->last_span_end,
        .last_error = conduct->last_error};
    ends_add(store, &death, stream->pidfd,
             end->wait_status ? *end->wait_status : WAIT_STATUS_UNKNOWN);
}

void ends_close_all(struct store *store)
{
    ends_tick(store);
    while (store->ends.count > 0)
        close_end(store, 0);
    free(store->ends.items);
    store->ends = (struct end_books){0};
}
