#include "daemon/store/thread.h"

#include "daemon/host/kept_files.h"
#include "daemon/store/state.h"

/* Some events cost a thousand times as much as others, such as those with new names. After a batch
 * that took this long, those of other streams go first. */
#define SLOW_BATCH (20 * MILLISECOND)

enum {
    LOOK_AHEAD = 64
};

/* Batches of different streams may pass each other, but nothing passes any other task. */
static struct task *next_task(const struct list *queue, const struct stored_stream *preferred)
{
    struct task *first = list_is_empty(queue) ? NULL : CONTAINER_OF(queue->next, struct task, link);
    int passed = 0;
    LIST_FOR_EACH (struct task, task, queue) {
        if (passed++ == LOOK_AHEAD || task->kind != TASK_BATCH)
            return first;
        if (((struct batch_task *)task)->stream == preferred)
            return task;
    }
    return first;
}

/* ---- On the thread ---- */

void store_hand_back(struct store *store, struct task *task, bool should_wake)
{
    AUTO_LOCK(&store->lock);
    list_append(&store->thread.done, &task->link);
    if (should_wake)
        uv_async_send(store->thread.wake_loop);
}

void store_note_cost(struct stored_stream *stream, size_t size)
{
    int64_t cost = stream->batches.cost;
    stream->batches.cost = 0;
    stream->batches.is_slow = cost > SLOW_BATCH;
    int64_t kib = (int64_t)(size / KIB) + 1;
    STORE_RELAXED(stream->stats.cost_per_kib, stream->batches.is_slow ? cost / kib : 0);
}

static void do_task(struct store *store, struct task *task)
{
    list_remove(&task->link);
    bool should_wake = true;
    if (task->kind == TASK_BATCH) {
        struct batch_task *batch = (struct batch_task *)task;
        store_do_batch(store, batch);
        store_note_cost(batch->stream, batch->size);
        should_wake = batch->is_urgent || batch->stream->batches.is_slow || batch->broken_rule ||
                      batch->stream->batches.is_broken;
    } else if (task->kind == TASK_JOIN) {
        store_do_join(store, (struct join_task *)task);
    } else if (task->kind == TASK_END_STREAM) {
        store_do_end_stream(store, CONTAINER_OF(task, struct stored_stream, end.task));
    } else {
        store_do_request(store, (struct store_request *)task);
    }
    store_hand_back(store, task, should_wake);
}

static void commit_if_due(struct store *store)
{
    if (monotonic_now() >= store->commit.deadline)
        commit_all(store);
}

/* A commit does not mind what is stored before it. Any other request changes what follows. */
static bool may_be_passed(const struct task *task)
{
    return task->kind != TASK_QUIT &&
           (task->kind != TASK_REQUEST ||
            ((const struct store_request *)task)->command == STORE_COMMIT);
}

static bool may_pass(const struct task *task)
{
    if (task->kind == TASK_BATCH)
        return !((const struct batch_task *)task)->stream->batches.is_slow;
    return task->kind == TASK_JOIN && !((const struct join_task *)task)->stream->batches.is_slow;
}

void store_let_others_pass(struct store *store)
{
    uv_mutex_lock(&store->lock);
    list_move_all(&store->thread.taken, &store->thread.to_do);
    uv_mutex_unlock(&store->lock);
    bool is_way_clear = true;
    LIST_FOR_EACH (struct task, task, &store->thread.taken) {
        is_way_clear &= may_be_passed(task);
        if (is_way_clear && may_pass(task))
            do_task(store, task);
    }
    commit_if_due(store);
}

static void refresh(struct store *store)
{
    store->disk.next_scan = 0;
    store->sampler.next_due =
        MIN(store->sampler.next_due, monotonic_now() + store->config.sampling_period);
    commit_schedule(&store->commit, 0);
}

/* Waits for tasks or for the time of some other work, and takes all the tasks that there are. */
static void take_tasks(struct store *store)
{
    int64_t deadline = periodic_work_next_due(store);
    deadline = MIN(deadline, store->commit.deadline);
    AUTO_LOCK(&store->lock);
    store->thread.is_commit_coming = store->commit.deadline != INT64_MAX;
    while (!store->thread.is_wanted && list_is_empty(&store->thread.taken) &&
           monotonic_now() < deadline &&
           (store->thread.is_commit_coming || list_is_empty(&store->thread.to_do)))
        uv_cond_timedwait(&store->thread.has_tasks, &store->lock,
                          (uint64_t)milliseconds_until(deadline) * MILLISECOND);
    list_move_all(&store->thread.taken, &store->thread.to_do);
    if (store->thread.wants_refresh) {
        store->config = store->thread.wanted_config;
        refresh(store);
    }
    store->thread.is_wanted = store->thread.wants_refresh = false;
}

static void quit(struct store *store, struct task *task)
{
    list_remove(&task->link);
    exits_close_all(store);
    commit_all(store);
    while (store->sessions) {
        writer_suspend(store->sessions->writer);
        store_forget(store, store->sessions);
    }
    triggers_hand_over_all(store);
    store_hand_back(store, task, true);
}

/* It stops after a slow batch, so that periodic work is not kept waiting. False at TASK_QUIT. */
static bool do_tasks(struct store *store)
{
    take_tasks(store);
    const struct stored_stream *last = NULL;
    for (struct task *task; (task = next_task(&store->thread.taken, last));) {
        if (task->kind == TASK_QUIT) {
            quit(store, task);
            return false;
        }
        last = task->kind == TASK_BATCH ? ((struct batch_task *)task)->stream : NULL;
        do_task(store, task);
        if (last && last->batches.is_slow) {
            store_let_others_pass(store);
            break;
        }
    }
    return true;
}

static void run_thread(void *context)
{
    struct store *store = context;
    while (do_tasks(store)) {
        periodic_work_do(store);
        commit_if_due(store);
    }
}

/* ---- On the loop ---- */

void store_take_back(struct store *store, struct list *tasks)
{
    list_init(tasks);
    AUTO_LOCK(&store->lock);
    list_move_all(tasks, &store->thread.done);
}

void store_submit(struct store *store, struct task *task, enum task_kind kind, bool is_urgent)
{
    task->kind = kind;
    uv_mutex_lock(&store->lock);
    list_append(&store->thread.to_do, &task->link);
    store->thread.is_wanted |= is_urgent;
    bool should_wake = is_urgent || !store->thread.is_commit_coming;
    uv_mutex_unlock(&store->lock);
    if (should_wake)
        uv_cond_signal(&store->thread.has_tasks);
}

void store_refresh(struct store *store, const struct config *config)
{
    AUTO_LOCK(&store->lock);
    store->thread.wanted_config = *config;
    store->thread.is_wanted = store->thread.wants_refresh = true;
    uv_cond_signal(&store->thread.has_tasks);
}

struct session_report store_session_report(struct store *store,
                                           const struct session_handle *session)
{
    AUTO_LOCK(&store->lock);
    return session->report;
}

struct gpu_collector store_gpu_collector(struct store *store, const struct stored_stream *stream)
{
    AUTO_LOCK(&store->lock);
    return stream->gpu;
}

void store_count_lost_trigger(struct store *store)
{
    __atomic_fetch_add(&store->triggers.lost, 1, __ATOMIC_RELAXED);
}

struct store_report store_report(struct store *store)
{
    AUTO_LOCK(&store->lock);
    return (struct store_report){store->disk.report, LOAD_RELAXED(store->triggers.held_back),
                                 LOAD_RELAXED(store->triggers.lost)};
}

struct triggered_session *store_triggered_sessions(struct store *store, size_t *count)
{
    AUTO_LOCK(&store->lock);
    struct triggered_session *copy = calloc(store->disk.triggered_count + 1, sizeof *copy);
    *count = copy ? store->disk.triggered_count : 0;
    for (size_t index = 0; index < *count; index++)
        copy[index] = store->disk.triggered[index];
    return copy;
}

int store_new(const char *folder, bool is_service, const struct config *config,
              uv_async_t *wake_loop, struct store **result)
{
    struct store *store = malloc(sizeof *store);
    if (!store)
        return -ENOMEM;
    *store = (struct store){.folder = folder,
                            .is_service = is_service,
                            .config = *config,
                            .thread.wake_loop = wake_loop};
    list_init(&store->streams);
    list_init(&store->commit.unacknowledged);
    list_init(&store->thread.to_do);
    list_init(&store->thread.done);
    list_init(&store->thread.taken);
    *result = store;
    int error = uv_mutex_init(&store->lock);
    return error == 0 ? uv_cond_init(&store->thread.has_tasks) : error;
}

int store_start(struct store *store)
{
    refresh(store);
    periodic_work_do(store);
    pending_triggers_read(store);
    commit_all(store);
    return uv_thread_create(&store->thread.id, run_thread, store);
}

void store_free(struct store *store)
{
    uv_thread_join(&store->thread.id);
    uv_cond_destroy(&store->thread.has_tasks);
    uv_mutex_destroy(&store->lock);
    missing_free(&store->missing);
    kept_files_close_all();
    cpu_census_free(&store->sampler.census);
    free(store->exits.items);
    free(store->triggers.firings);
    free(store->disk.triggered);
    free(store);
}
