#include "daemon/loop/store_link.h"

#include "daemon/loop/saves.h"
#include "daemon/loop/shares.h"
#include "proto/wire/batch_unpack.h"

/* While more than the first waits for the store, the largest job is not read. Each further step
 * holds back another, and past the last none is read. */
#define THROTTLE_BYTES (8 * MIB)
#define THROTTLE_STEP (256 * KIB)
#define THROTTLE_ALL_BYTES (12 * MIB)

/* Up to this much waits for the store's next commit without waking it. Taking many batches in one
 * go, stream by stream, saves the wakings and finds each stream's state in the cache. */
#define QUIET_BYTES (2 * MIB)

/* A stream that has more is a flood, which the store should start on while it still comes. */
#define QUIET_STREAM_BYTES (256 * KIB)

/* A stream is not read while its batches in the queue would take the store longer than this. */
#define LONGEST_BACKLOG (500 * MILLISECOND)

/* Each call with THROTTLE_LARGEST holds back one more job. */
static void set_throttle(struct daemon *daemon, enum throttle throttle)
{
    if (daemon->store_link.throttle == throttle && throttle != THROTTLE_LARGEST)
        return;
    daemon->store_link.throttle = throttle;
    if (throttle == THROTTLE_LARGEST)
        shares_hold_back_largest(&daemon->streams);
    LIST_FOR_EACH (struct stream, stream, &daemon->streams.live)
        stream->backlog.is_held_back &= throttle != THROTTLE_NONE;
    LIST_FOR_EACH (struct connection, connection, &daemon->connections.all)
        connection_update_watch(connection);
}

static void throttle_after(struct store_link *link, struct stream *stream, size_t size)
{
    /* What a job sends in the turn in which it is held back must not cost another. */
    if (link->throttle == THROTTLE_NONE)
        link->next_throttle = THROTTLE_BYTES;
    else if (stream->backlog.is_held_back)
        link->next_throttle += size;
    if (link->queued_bytes > THROTTLE_ALL_BYTES) {
        set_throttle(stream->daemon, THROTTLE_ALL);
    } else if (link->queued_bytes > link->next_throttle && link->throttle != THROTTLE_ALL) {
        link->next_throttle = link->queued_bytes + THROTTLE_STEP;
        set_throttle(stream->daemon, THROTTLE_LARGEST);
    }
}

static void weigh_backlog(struct stream *stream)
{
    int64_t kib = (int64_t)(stream->backlog.queued_bytes / KIB);
    stream->backlog.is_long =
        kib * LOAD_RELAXED(stream->stored.stats.cost_per_kib) > LONGEST_BACKLOG;
    if (stream->connection)
        connection_update_watch(stream->connection);
}

void store_link_add_batch(struct store_link *link, struct stream *stream, struct text frame_body)
{
    struct batch_task *task = malloc(sizeof *task + frame_body.size);
    if (!task) {
        /* The client sends it again when it reconnects. */
        connection_close(stream->connection);
        return;
    }
    *task = (struct batch_task){.stream = &stream->stored, .size = frame_body.size};
    memcpy(task->body, frame_body.data, frame_body.size);
    link->queued_bytes += task->size + sizeof *task;
    stream->backlog.queued_bytes += task->size + sizeof *task;
    weigh_backlog(stream);
    task->is_urgent = link->queued_bytes > QUIET_BYTES ||
                      stream->backlog.queued_bytes > QUIET_STREAM_BYTES ||
                      stream->backlog.is_long || batch_is_urgent(frame_body);
    store_submit(link->store, &task->task, TASK_BATCH, task->is_urgent);
    throttle_after(link, stream, frame_body.size);
}

static void finish_batch(struct daemon *daemon, struct batch_task *task)
{
    struct stream *stream = CONTAINER_OF(task->stream, struct stream, stored);
    daemon->store_link.queued_bytes -= task->size + sizeof *task;
    stream->backlog.queued_bytes -= task->size + sizeof *task;
    weigh_backlog(stream);
    if (task->broken_rule)
        stream_reject(stream, task->broken_rule);
    if (daemon->store_link.queued_bytes <= THROTTLE_BYTES / 2)
        set_throttle(daemon, THROTTLE_NONE);
    free(task);
}

static void finish_task(struct daemon *daemon, struct task *task)
{
    struct acknowledge_task *acknowledge = (struct acknowledge_task *)task;
    switch (task->kind) {
    case TASK_REQUEST:
        ((struct store_request *)task)->done((struct store_request *)task);
        break;
    case TASK_BATCH:
        finish_batch(daemon, (struct batch_task *)task);
        break;
    case TASK_JOIN:
        free(task);
        break;
    case TASK_END_STREAM:
        stream_free(CONTAINER_OF(task, struct stream, stored.end.task));
        break;
    case TASK_ACKNOWLEDGE:
        stream_acknowledge(CONTAINER_OF(acknowledge->stream, struct stream, stored),
                           acknowledge->sequence, acknowledge->write_failed);
        free(task);
        break;
    case TASK_TRIGGER:
        saves_start_triggered(daemon, &((struct trigger_task *)task)->trigger);
        free(task);
        break;
    case TASK_QUIT:
        LIST_FOR_EACH (struct session, session, &daemon->sessions.all)
            session_free(session);
        uv_close((uv_handle_t *)&daemon->store_link.has_done, NULL);
        break;
    }
}

static void on_tasks_done(uv_async_t *handle)
{
    struct daemon *daemon = handle->data;
    struct list done;
    store_take_back(daemon->store_link.store, &done);
    LIST_FOR_EACH (struct task, task, &done)
        finish_task(daemon, task);
}

int store_link_open(struct daemon *daemon)
{
    struct store_link *link = &daemon->store_link;
    link->has_done.data = daemon;
    int result = store_new(daemon->paths.folder, daemon->service.is_enabled,
                           &daemon->service.config, &link->has_done, &link->store);
    return result < 0 ? result : uv_async_init(&daemon->loop, &link->has_done, on_tasks_done);
}
