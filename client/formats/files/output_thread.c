#include "client/formats/files/output_thread.h"

static void *make_deliveries(void *argument)
{
    struct courier *courier = argument;
    pthread_mutex_lock(&courier->lock);
    while (courier->delivered < courier->sent || !courier->is_dismissed) {
        if (courier->delivered == courier->sent) {
            pthread_cond_wait(&courier->change, &courier->lock);
            continue;
        }
        const struct buffer *parcel =
            &courier->parcels[courier->delivered % COUNT_OF(courier->parcels)];
        int error = courier->error;
        pthread_mutex_unlock(&courier->lock);
        error = error ? error : courier->deliver(courier->context, buffer_text(parcel));
        pthread_mutex_lock(&courier->lock);
        courier->error = error;
        courier->delivered++;
        pthread_cond_signal(&courier->change);
    }
    pthread_mutex_unlock(&courier->lock);
    return NULL;
}

static bool start(struct courier *courier)
{
    courier->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    courier->change = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    courier->is_dismissed = false;
    return courier->is_running =
               pthread_create(&courier->thread, NULL, make_deliveries, courier) == 0;
}

int courier_send(struct courier *courier, struct buffer *buffer)
{
    if (!courier->is_running && !start(courier)) {
        if (courier->error == 0)
            courier->error = courier->deliver(courier->context, buffer_text(buffer));
        buffer_clear(buffer);
        return courier->error;
    }
    pthread_mutex_lock(&courier->lock);
    while (courier->sent - courier->delivered == COUNT_OF(courier->parcels))
        pthread_cond_wait(&courier->change, &courier->lock);
    struct buffer *parcel = &courier->parcels[courier->sent++ % COUNT_OF(courier->parcels)];
    struct buffer empty = *parcel;
    *parcel = *buffer;
    *buffer = empty;
    buffer_clear(buffer);
    int error = courier->error;
    pthread_cond_signal(&courier->change);
    pthread_mutex_unlock(&courier->lock);
    return error;
}

int courier_finish(struct courier *courier)
{
    if (courier->is_running) {
        pthread_mutex_lock(&courier->lock);
        courier->is_dismissed = true;
        pthread_cond_signal(&courier->change);
        pthread_mutex_unlock(&courier->lock);
        pthread_join(courier->thread, NULL);
        courier->is_running = false;
    }
    for (size_t index = 0; index < COUNT_OF(courier->parcels); index++)
        buffer_free(&courier->parcels[index]);
    return courier->error;
}
