#include "client/formats/files/output_thread.h"

static void *write_queued(void *argument)
{
    struct output_thread *thread = argument;
    pthread_mutex_lock(&thread->lock);
    while (thread->written < thread->queued || !thread->should_end) {
        if (thread->written == thread->queued) {
            pthread_cond_wait(&thread->change, &thread->lock);
            continue;
        }
        const struct buffer *slot = &thread->queue[thread->written % COUNT_OF(thread->queue)];
        int error = thread->error;
        pthread_mutex_unlock(&thread->lock);
        error = error ? error : thread->write_bytes(thread->context, buffer_text(slot));
        pthread_mutex_lock(&thread->lock);
        thread->error = error;
        thread->written++;
        pthread_cond_signal(&thread->change);
    }
    pthread_mutex_unlock(&thread->lock);
    return NULL;
}

static bool start(struct output_thread *thread)
{
    thread->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    thread->change = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    thread->should_end = false;
    return thread->is_running = pthread_create(&thread->id, NULL, write_queued, thread) == 0;
}

int output_thread_write(struct output_thread *thread, struct buffer *buffer, size_t size)
{
    struct text rest = {buffer->data + size, buffer->size - size};
    if (!thread->is_running && !start(thread)) {
        if (thread->error == 0)
            thread->error = thread->write_bytes(thread->context, (struct text){buffer->data, size});
        memmove(buffer->data, rest.data, rest.size);
        buffer->size = rest.size;
        return thread->error;
    }
    pthread_mutex_lock(&thread->lock);
    while (thread->queued - thread->written == COUNT_OF(thread->queue))
        pthread_cond_wait(&thread->change, &thread->lock);
    struct buffer *slot = &thread->queue[thread->queued++ % COUNT_OF(thread->queue)];
    struct buffer spare = *slot;
    *slot = *buffer;
    slot->size = size;
    int error = thread->error;
    /* Waking it costs about a tenth of what filling a buffer does, so it is left some to write. */
    bool should_wake = thread->queued - thread->written >= COUNT_OF(thread->queue) / 2;
    pthread_mutex_unlock(&thread->lock);
    if (should_wake)
        pthread_cond_signal(&thread->change);
    *buffer = spare;
    buffer_clear(buffer);
    buffer_append(buffer, rest.data, rest.size);
    return error;
}

int output_thread_finish(struct output_thread *thread)
{
    if (thread->is_running) {
        pthread_mutex_lock(&thread->lock);
        thread->should_end = true;
        pthread_cond_signal(&thread->change);
        pthread_mutex_unlock(&thread->lock);
        pthread_join(thread->id, NULL);
        thread->is_running = false;
    }
    for (size_t index = 0; index < COUNT_OF(thread->queue); index++)
        buffer_free(&thread->queue[index]);
    return thread->error;
}
