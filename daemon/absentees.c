/* Processes that the last daemon followed, until they come back to this one or end unseen. */
#include "daemon/jobs.h"

#include "daemon/deaths.h"

#include <sys/syscall.h>
#include <unistd.h>

#define FIRST_LOOK_PERIOD (100 * MILLISECOND)
#define LATER_LOOK_PERIOD SECOND

struct loading {
    struct store *store;
    bool is_watched;
};

/* A pid that the daemon cannot see is 0. After an exec, the pid comes back with another stream. */
static struct absentee *find(const struct absent_books *books, int64_t pid, const uint8_t *id)
{
    for (struct absentee *absentee = books->items; absentee < books->items + books->count;
         absentee++) {
        if (pid > 0 ? absentee->death.subject.pid == pid
                    : memcmp(absentee->stream_id, id, STREAM_ID_SIZE) == 0)
            return absentee;
    }
    return NULL;
}

static void forget(struct absent_books *books, struct absentee *absentee)
{
    if (absentee->pidfd >= 0)
        close(absentee->pidfd);
    *absentee = books->items[--books->count];
}

static void load(void *context, const struct absent_process *process)
{
    const struct loading *loading = context;
    struct absent_books *books = &loading->store->absent;
    struct absentee *known = find(books, process->pid, process->stream_id);
    if (known && !loading->is_watched)
        return;
    if (known)
        forget(books, known);
    if (!ARRAY_RESERVE(books->items, books->capacity, books->count + 1))
        return;
    struct absentee *absentee = &books->items[books->count++];
    *absentee = (struct absentee){
        .death = {.subject =
                      trigger_subject(process->uid, process->pid, process->name, process->job),
                  .end = process->end,
                  .parent = (pid_t)process->parent_pid,
                  .rank = process->rank,
                  .time = process->last_time,
                  .start_of_work = process->last_time,
                  .is_watched = loading->is_watched},
        .pidfd = process->pid > 0 ? (int)syscall(SYS_pidfd_open, (pid_t)process->pid, 0) : -1};
    memcpy(absentee->stream_id, process->stream_id, STREAM_ID_SIZE);
    pace_recall(&absentee->steps, process->steps, process->step_count);
    if (absentee->steps.is_open)
        absentee->death.start_of_work = absentee->steps.start;
}

void absentees_load(struct store *store, struct open_session *open)
{
    bool is_watched = open == store_find_recent(store) && !writer_status(open->writer).is_paused;
    writer_visit_absent(open->writer, load, &(struct loading){store, is_watched});
    store->absent.next_look = monotonic_now() + FIRST_LOOK_PERIOD;
}

void absentees_see_join(struct store *store, struct stream *stream)
{
    const uint8_t *id = stream->source.hello->id.data;
    struct absentee *absentee = find(&store->absent, stream->source.pid, id);
    if (!absentee)
        return;
    if (absentee->death.is_watched && memcmp(absentee->stream_id, id, STREAM_ID_SIZE) == 0) {
        struct conduct *conduct = &stream->store.conduct;
        stream->store.steps = absentee->steps;
        conduct->has_made_span |= absentee->death.end.has_made_span;
        conduct->has_made_step |= absentee->death.end.has_made_step;
        conduct->came_as_worker |= absentee->death.end.is_worker;
    }
    forget(&store->absent, absentee);
    /* Someone may be waiting for all to be back. */
    store_schedule_commit(store, 0);
}

static bool is_gone(const struct store *store, const struct absentee *absentee)
{
    pid_t pid = absentee->death.subject.pid;
    return pid > 0 ? procfs_has_ended(pid)
                   : daemon_now(store->daemon) - store->daemon->started > UNSEEN_PATIENCE;
}

/* It may have connected just before it ended, so the loop gets until the next look to say so. */
static bool has_ended_unseen(const struct store *store, struct absentee *absentee)
{
    bool was_gone = absentee->is_gone;
    absentee->is_gone = is_gone(store, absentee);
    return was_gone;
}

void absentees_tick(struct store *store)
{
    struct absent_books *books = &store->absent;
    bool has_closed = false;
    for (size_t index = books->count; index-- > 0;) {
        struct absentee *absentee = &books->items[index];
        if (!has_ended_unseen(store, absentee)) {
            pace_check_absentee(store, absentee);
            continue;
        }
        for (struct open_session *open = store->sessions; open && !has_closed; open = open->next) {
            if (open->session && open->error == 0)
                store_close_absent(store, open);
        }
        has_closed = true;
        ends_add(store, &absentee->death, absentee->pidfd, WAIT_STATUS_UNKNOWN);
        forget(books, absentee);
        store_schedule_commit(store, 0);
    }
    bool is_early = daemon_now(store->daemon) - store->daemon->started < 2 * RETURNING_TIME;
    books->next_look = monotonic_now() + (is_early ? FIRST_LOOK_PERIOD : LATER_LOOK_PERIOD);
}

int64_t absentees_next_look(const struct store *store)
{
    return store->absent.count > 0 ? store->absent.next_look : INT64_MAX;
}

void absentees_free(struct absent_books *books)
{
    while (books->count > 0)
        forget(books, books->items);
    free(books->items);
}
