/* The two queues between the loop and the store thread. */
#include "daemon/jobs.h"

#include "common/clock.h"
#include "daemon/connection.h"
#include "daemon/saves.h"
#include "daemon/sessions.h"
#include "daemon/streams.h"
#include "proto/wire/batch_unpack.h"

/* While more than the first waits for the thread, the largest job is not read. Each further step
 * holds back another, and past the last none is read. */
#define THROTTLE_BYTES (8 * MIB)
#define THROTTLE_STEP (256 * KIB)
#define THROTTLE_ALL_BYTES (12 * MIB)

/* Up to this much waits for the thread's next commit without waking it. Taking many batches in one
 * go, stream by stream, saves the wakings and finds each stream's state in the cache. */
#define QUIET_BYTES (2 * MIB)

/* Some events cost a thousand times as much as others, such as those with new names. A stream is
 * not read while its batches in the queue would take longer than the first of these, and after a
 * batch that took the second, those of other streams go first. */
#define LONGEST_BACKLOG (500 * MILLISECOND)
#define SLOW_BATCH (20 * MILLISECOND)

enum {
    LOOK_AHEAD = 64
};

static void queue_init(struct job_queue *queue)
{
    *queue = (struct job_queue){NULL, &queue->first};
}

static void queue_push(struct job_queue *queue, struct job *job)
{
    job->next = NULL;
    *queue->last_link = job;
    queue->last_link = &job->next;
}

static struct job *queue_pop(struct job_queue *queue)
{
    struct job *job = queue->first;
    if (job && !(queue->first = job->next))
        queue_init(queue);
    return job;
}

static struct job *queue_remove(struct job_queue *queue, struct job **link)
{
    struct job *job = *link;
    *link = job->next;
    if (!job->next)
        queue->last_link = link;
    return job;
}

static void queue_move_all(struct job_queue *to, struct job_queue *from)
{
    if (!from->first)
        return;
    *to->last_link = from->first;
    to->last_link = from->last_link;
    queue_init(from);
}

/* Batches of different streams may pass each other, but nothing passes any other job. */
static struct job *queue_pop_preferring(struct job_queue *queue, const struct stream *stream)
{
    struct job **link = &queue->first;
    for (int passed = 0; passed < LOOK_AHEAD && *link && (*link)->kind == JOB_BATCH; passed++) {
        if (((struct batch_job *)*link)->stream == stream)
            return queue_remove(queue, link);
        link = &(*link)->next;
    }
    return queue_pop(queue);
}

/* ---- On the thread ---- */

/* The loop need not hear of a batch at once: an acknowledgement follows with the commit. */
static void hand_back(struct store *store, struct job *job, bool should_wake)
{
    uv_mutex_lock(&store->lock);
    queue_push(&store->done, job);
    if (should_wake)
        uv_async_send(&store->wake_loop);
    uv_mutex_unlock(&store->lock);
}

void store_return(struct store *store, struct job *job)
{
    hand_back(store, job, true);
}

void store_note_cost(struct stream *stream, size_t size)
{
    int64_t cost = stream->store.cost;
    stream->store.cost = 0;
    stream->store.is_slow = cost > SLOW_BATCH;
    int64_t kib = (int64_t)(size / KIB) + 1;
    STORE_RELAXED(stream->shown.cost_per_kib, stream->store.is_slow ? cost / kib : 0);
}

static void do_job(struct store *store, struct job *job)
{
    bool should_wake = true;
    if (job->kind == JOB_BATCH) {
        struct batch_job *batch = (struct batch_job *)job;
        store_do_batch(store, batch);
        store_note_cost(batch->stream, batch->size);
        should_wake = batch->is_pressing || batch->stream->store.is_slow || batch->broken_rule ||
                      batch->stream->store.is_broken;
    } else if (job->kind == JOB_JOIN) {
        store_do_join(store, (struct join_job *)job);
    } else if (job->kind == JOB_END_STREAM) {
        store_do_end_stream(store, STREAM_OF_END_JOB(job));
    } else {
        store_do_request(store, (struct store_request *)job);
    }
    hand_back(store, job, should_wake);
}

static bool is_commit_due(const struct store *store)
{
    return store->is_urgent ||
           (store->commit_deadline && monotonic_now() >= store->commit_deadline);
}

/* A commit does not mind what is stored before it. Any other request changes what follows. */
static bool may_be_passed(const struct store *store, const struct job *job)
{
    return job != &store->quit &&
           (job->kind != JOB_REQUEST || ((const struct store_request *)job)->task == STORE_COMMIT);
}

static bool may_pass(const struct job *job)
{
    if (job->kind == JOB_BATCH)
        return !((const struct batch_job *)job)->stream->store.is_slow;
    return job->kind == JOB_JOIN && !((const struct join_job *)job)->stream->store.is_slow;
}

void store_let_others_pass(struct store *store)
{
    uv_mutex_lock(&store->lock);
    queue_move_all(&store->taken, &store->to_do);
    uv_mutex_unlock(&store->lock);
    for (struct job **link = &store->taken.first; *link && may_be_passed(store, *link);) {
        if (may_pass(*link))
            do_job(store, queue_remove(&store->taken, link));
        else
            link = &(*link)->next;
    }
    if (is_commit_due(store))
        store_commit_all(store);
}

static int64_t next_deadline(const struct store *store)
{
    int64_t duty = store_next_duty(store);
    return store->commit_deadline ? MIN(duty, store->commit_deadline) : duty;
}

/* Waits for jobs or for the time of some other work, and takes all the jobs that there are. */
static bool take_jobs(struct store *store)
{
    int64_t deadline = next_deadline(store);
    uv_mutex_lock(&store->lock);
    store->is_commit_coming = store->commit_deadline != 0;
    while (!store->is_wanted && !store->taken.first && monotonic_now() < deadline &&
           (store->is_commit_coming || !store->to_do.first))
        uv_cond_timedwait(&store->has_jobs, &store->lock,
                          (uint64_t)milliseconds_until(deadline) * MILLISECOND);
    queue_move_all(&store->taken, &store->to_do);
    bool should_refresh = store->wants_refresh;
    if (should_refresh)
        store->config = store->wanted_config;
    store->is_wanted = store->wants_refresh = false;
    uv_mutex_unlock(&store->lock);
    return should_refresh;
}

/* It stops after a slow batch, so that duties are not kept waiting. False after the last job. */
static bool do_jobs(struct store *store)
{
    const struct stream *last = NULL;
    for (struct job *job; (job = queue_pop_preferring(&store->taken, last));) {
        if (job == &store->quit)
            return false;
        last = job->kind == JOB_BATCH ? ((struct batch_job *)job)->stream : NULL;
        do_job(store, job);
        if (last && last->store.is_slow) {
            store_let_others_pass(store);
            break;
        }
    }
    return true;
}

static void run_thread(void *context)
{
    struct store *store = context;
    for (;;) {
        if (take_jobs(store))
            store_refresh_now(store);
        if (!do_jobs(store))
            break;
        store_do_duties(store);
        if (is_commit_due(store))
            store_commit_all(store);
    }
    store_quit(store);
    store_return(store, &store->quit);
}

/* ---- On the loop ---- */

static void weigh_backlog(struct stream *stream)
{
    int64_t backlog =
        (int64_t)(stream->queued_bytes / KIB) * LOAD_RELAXED(stream->shown.cost_per_kib);
    stream->has_long_backlog = backlog > LONGEST_BACKLOG;
    if (stream->connection)
        connection_update_watch(stream->connection);
}

static void finish_batch(struct store *store, struct batch_job *job)
{
    store->queued_bytes -= job->size + sizeof *job;
    job->stream->queued_bytes -= job->size + sizeof *job;
    weigh_backlog(job->stream);
    if (job->broken_rule)
        stream_reject(job->stream, job->broken_rule);
    if (store->queued_bytes <= THROTTLE_BYTES / 2)
        connections_set_throttle(store->daemon, THROTTLE_NONE);
    free(job);
}

static void finish_job(struct store *store, struct job *job)
{
    struct acknowledge_job *acknowledge = (struct acknowledge_job *)job;
    switch (job->kind) {
    case JOB_REQUEST:
        ((struct store_request *)job)->done((struct store_request *)job);
        break;
    case JOB_BATCH:
        finish_batch(store, (struct batch_job *)job);
        break;
    case JOB_JOIN:
        free(job);
        break;
    case JOB_END_STREAM:
        stream_free(STREAM_OF_END_JOB(job));
        break;
    case JOB_ACKNOWLEDGE:
        stream_acknowledge(acknowledge->stream, acknowledge->sequence, acknowledge->write_failed);
        free(job);
        break;
    case JOB_TRIGGER:
        saves_start_triggered(store->daemon, &((struct trigger_job *)job)->trigger);
        free(job);
        break;
    case JOB_QUIT:
        uv_thread_join(&store->thread);
        LIST_FOR_EACH (struct session, session, &store->daemon->sessions)
            session_free(session);
        uv_close((uv_handle_t *)&store->wake_loop, NULL);
        break;
    }
}

static void on_jobs_done(uv_async_t *handle)
{
    struct store *store = handle->data;
    uv_mutex_lock(&store->lock);
    struct job *job = store->done.first;
    queue_init(&store->done);
    uv_mutex_unlock(&store->lock);
    while (job) {
        struct job *next = job->next;
        finish_job(store, job);
        job = next;
    }
}

static void enqueue(struct store *store, struct job *job, enum job_kind kind, bool is_pressing)
{
    job->kind = kind;
    uv_mutex_lock(&store->lock);
    queue_push(&store->to_do, job);
    store->is_wanted |= is_pressing;
    bool should_wake = is_pressing || !store->is_commit_coming;
    uv_mutex_unlock(&store->lock);
    if (should_wake)
        uv_cond_signal(&store->has_jobs);
}

static void give(struct store *store, struct job *job, enum job_kind kind)
{
    enqueue(store, job, kind, true);
}

void store_submit(struct store *store, struct store_request *request)
{
    give(store, &request->job, JOB_REQUEST);
}

static void throttle(struct store *store)
{
    if (store->queued_bytes > THROTTLE_ALL_BYTES) {
        connections_set_throttle(store->daemon, THROTTLE_ALL);
    } else if (store->queued_bytes > store->next_throttle &&
               store->daemon->throttle != THROTTLE_ALL) {
        store->next_throttle = store->queued_bytes + THROTTLE_STEP;
        connections_set_throttle(store->daemon, THROTTLE_LARGEST);
    }
}

void store_add_batch(struct store *store, struct stream *stream, struct text frame_body)
{
    struct batch_job *job = malloc(sizeof *job);
    char *body = malloc(frame_body.size);
    if (!job || !body) {
        /* The client sends it again when it reconnects. */
        free(job);
        free(body);
        connection_close(stream->connection);
        return;
    }
    *job = (struct batch_job){.stream = stream,
                              .size = frame_body.size,
                              .body = memcpy(body, frame_body.data, frame_body.size)};
    store->queued_bytes += job->size + sizeof *job;
    stream->queued_bytes += job->size + sizeof *job;
    weigh_backlog(stream);
    job->is_pressing = store->queued_bytes > QUIET_BYTES || stream->has_long_backlog ||
                       batch_is_urgent(frame_body);
    enqueue(store, &job->job, JOB_BATCH, job->is_pressing);
    /* What a job sends in the turn in which it is held back must not cost another. */
    if (store->daemon->throttle == THROTTLE_NONE)
        store->next_throttle = THROTTLE_BYTES;
    else if (stream->is_held_back)
        store->next_throttle += frame_body.size;
    throttle(store);
}

void store_join(struct store *store, struct session *session, struct stream *stream)
{
    struct join_job *job = malloc(sizeof *job);
    if (!job) {
        stream_reject(stream, "the daemon is out of memory");
        return;
    }
    *job = (struct join_job){.stream = stream, .session = session};
    give(store, &job->job, JOB_JOIN);
}

void store_end_stream(struct store *store, struct stream *stream)
{
    give(store, &stream->end.job, JOB_END_STREAM);
}

void store_refresh(struct store *store)
{
    uv_mutex_lock(&store->lock);
    store->wanted_config = store->daemon->config;
    store->is_wanted = store->wants_refresh = true;
    uv_mutex_unlock(&store->lock);
    uv_cond_signal(&store->has_jobs);
}

struct session_report store_session_report(struct store *store, const struct session *session)
{
    uv_mutex_lock(&store->lock);
    struct session_report report = session->report;
    uv_mutex_unlock(&store->lock);
    return report;
}

struct gpu_news store_gpu_news(struct store *store, const struct stream *stream)
{
    uv_mutex_lock(&store->lock);
    struct gpu_news news = stream->gpu;
    uv_mutex_unlock(&store->lock);
    return news;
}

void store_count_lost_trigger(struct store *store)
{
    uv_mutex_lock(&store->lock);
    store->triggers_lost++;
    uv_mutex_unlock(&store->lock);
}

struct store_report store_report(struct store *store)
{
    uv_mutex_lock(&store->lock);
    struct store_report report = {store->disk, store->queued_bytes, store->triggers_held_back,
                                  store->triggers_lost};
    uv_mutex_unlock(&store->lock);
    return report;
}

struct triggered_session *store_triggered_sessions(struct store *store, size_t *count)
{
    uv_mutex_lock(&store->lock);
    struct triggered_session *copy = calloc(store->triggered_count + 1, sizeof *copy);
    *count = copy ? store->triggered_count : 0;
    for (size_t index = 0; index < *count; index++)
        copy[index] = store->triggered[index];
    uv_mutex_unlock(&store->lock);
    return copy;
}

int store_new(struct daemon *daemon, struct store **result)
{
    struct store *store = calloc(1, sizeof *store);
    if (!store)
        return -ENOMEM;
    store->daemon = daemon;
    store->config = daemon->config;
    store->streams = HASH_MAP_OF(struct stream *);
    store->wake_loop.data = store;
    queue_init(&store->to_do);
    queue_init(&store->done);
    queue_init(&store->taken);
    *result = store;
    int error = uv_mutex_init(&store->lock);
    if (error == 0)
        error = uv_cond_init(&store->has_jobs);
    return error == 0 ? uv_async_init(&daemon->loop, &store->wake_loop, on_jobs_done) : error;
}

int store_start(struct store *store)
{
    store_refresh_now(store);
    store_do_duties(store);
    pending_triggers_read(store);
    store_commit_all(store);
    return uv_thread_create(&store->thread, run_thread, store);
}

void store_stop(struct store *store)
{
    give(store, &store->quit, JOB_QUIT);
}

void store_free(struct store *store)
{
    uv_cond_destroy(&store->has_jobs);
    uv_mutex_destroy(&store->lock);
    hash_map_free(&store->streams);
    absentees_free(&store->absent);
    triggers_free(&store->triggers);
    free(store->triggered);
    free(store);
}
