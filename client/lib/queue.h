/* The batches that the daemon has not acknowledged, kept as frames in the region. */
#pragma once

#include "common/text.h"

struct queue {
    uint64_t sent;         /* the position up to which this connection has been given bytes */
    uint64_t frame_end;    /* of the frames that `sent` is in or has just finished */
    uint64_t acknowledged; /* a sequence number */
};

uint64_t queue_head(void);
size_t queue_free_size(void);

/* Copies a frame in, and returns the head that publishing will make current. */
uint64_t queue_write(struct text frame);

/* The next bytes to send. They never go past `frame_end`. */
struct text queue_unsent(struct queue *queue);

void queue_acknowledge(struct queue *queue, uint64_t sequence);

/* Gives up all that is unacknowledged. There must be no connection. */
void queue_drop(struct queue *queue);

/* For a new connection: everything unacknowledged is to be sent again. */
void queue_rewind(struct queue *queue);
