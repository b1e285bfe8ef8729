/* The two queues between the loop and the store thread. */
#include "daemon/jobs.h"

#include "common/clock.h"
#include "daemon/connection.h"
#include "daemon/streams.h"

/* Producers are not read while more than this waits for the thread. */
#define THROTTLE_BYTES (8 * MIB)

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

/* ---- On the thread ---- */

void store_return(struct store *store, struct job *job)
{
    uv_mutex_lock(&store->lock);
    queue_push(&store->done, job);
    uv_async_send(&store->wake_loop);
    uv_mutex_unlock(&store->lock);
}

/* NULL when it is time to commit. An urgent commit first takes in what is already waiting. */
static struct job *wait_for_job(struct store *store)
{
    int64_t duty = store->commit_deadline;
    uv_mutex_lock(&store->lock);
    struct job *job = NULL;
    while (duty == 0 || monotonic_now() < duty) {
        job = queue_pop(&store->to_do);
        if (job || store->is_urgent)
            break;
        if (duty == 0)
            uv_cond_wait(&store->has_jobs, &store->lock);
        else
            uv_cond_timedwait(&store->has_jobs, &store->lock,
                              (uint64_t)milliseconds_until(duty) * MILLISECOND);
    }
    uv_mutex_unlock(&store->lock);
    return job;
}

static void run_thread(void *context)
{
    struct store *store = context;
    for (struct job *job = NULL; (job = wait_for_job(store)) != &store->quit;) {
        if (job)
            store_work_do(store, job);
        else
            store_work_commit(store);
    }
    store_work_quit(store);
    store_return(store, &store->quit);
}

/* ---- On the loop ---- */

static void finish_batch(struct store *store, struct batch_job *job)
{
    store->queued_bytes -= job->size + sizeof *job;
    if (job->broken_rule)
        stream_reject(job->stream, job->broken_rule);
    if (store->queued_bytes <= THROTTLE_BYTES / 2)
        connections_set_throttled(store->daemon, false);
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
    case JOB_QUIT:
        uv_thread_join(&store->thread);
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

static void give(struct store *store, struct job *job, enum job_kind kind)
{
    job->kind = kind;
    uv_mutex_lock(&store->lock);
    queue_push(&store->to_do, job);
    uv_mutex_unlock(&store->lock);
    uv_cond_signal(&store->has_jobs);
}

void store_submit(struct store *store, struct store_request *request)
{
    give(store, &request->job, JOB_REQUEST);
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
    give(store, &job->job, JOB_BATCH);
    if (store->queued_bytes > THROTTLE_BYTES)
        connections_set_throttled(store->daemon, true);
}

void store_join(struct store *store, struct session *session, struct stream *stream)
{
    struct join_job *job = malloc(sizeof *job);
    if (!job)
        return;
    *job = (struct join_job){.stream = stream, .session = session};
    give(store, &job->job, JOB_JOIN);
}

void store_end_stream(struct store *store, struct stream *stream, bool process_lives_on)
{
    stream->end.noticed = daemon_now(store->daemon);
    stream->end.process_lives_on = process_lives_on;
    give(store, &stream->end.job, JOB_END_STREAM);
}

struct writer_totals store_session_totals(struct store *store, const struct session *session,
                                          struct failure *last_failure)
{
    uv_mutex_lock(&store->lock);
    struct writer_totals totals = session->totals;
    *last_failure = session->last_failure;
    uv_mutex_unlock(&store->lock);
    return totals;
}

int store_new(struct daemon *daemon, struct store **result)
{
    struct store *store = calloc(1, sizeof *store);
    if (!store)
        return -ENOMEM;
    store->daemon = daemon;
    store->wake_loop.data = store;
    queue_init(&store->to_do);
    queue_init(&store->done);
    *result = store;
    int error = uv_mutex_init(&store->lock);
    if (error == 0)
        error = uv_cond_init(&store->has_jobs);
    return error == 0 ? uv_async_init(&daemon->loop, &store->wake_loop, on_jobs_done) : error;
}

int store_start(struct store *store)
{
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
    free(store);
}
