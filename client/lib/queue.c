#include "client/lib/queue.h"

#include "client/lib/shared_memory.h"
#include "proto/wire/frame.h"

#include <sys/mman.h>

/* Small frames share a system call. */
#define SENT_TOGETHER (32 * KIB)

#define GIVEN_BACK_TOGETHER (8 * REGION_ALIGNMENT)

static char *byte_at(uint64_t position)
{
    return shared_memory.queue + position % shared_memory.header->queue_size;
}

static size_t size_before_wrap(uint64_t position, size_t wanted)
{
    size_t size = shared_memory.header->queue_size;
    return MIN(wanted, size - position % size);
}

static uint64_t end_of_frame_at(uint64_t position)
{
    char header[FRAME_HEADER_SIZE];
    for (size_t index = 0; index < sizeof header; index++)
        header[index] = *byte_at(position + index);
    return position + sizeof header + frame_body_size(header);
}

uint64_t queue_head(void)
{
    struct region_header *header = shared_memory.header;
    return MAX(region_current_state(header)->queue_head, header->queue_tail);
}

size_t queue_free_size(void)
{
    return shared_memory.header->queue_size - (queue_head() - shared_memory.header->queue_tail);
}

uint64_t queue_write(struct text frame)
{
    uint64_t head = queue_head();
    size_t first = size_before_wrap(head, frame.size);
    memcpy(byte_at(head), frame.data, first);
    memcpy(byte_at(head + first), frame.data + first, frame.size - first);
    return head + frame.size;
}

struct text queue_unsent(struct queue *queue)
{
    uint64_t enough = queue->sent == queue->frame_end ? queue->sent + SENT_TOGETHER : 0;
    while (queue->frame_end < MIN(enough, queue_head()))
        queue->frame_end = end_of_frame_at(queue->frame_end);
    return (struct text){byte_at(queue->sent),
                         size_before_wrap(queue->sent, queue->frame_end - queue->sent)};
}

/* A steady job's queue is seldom empty, so it goes all round. Giving back what it has passed keeps
 * the job from holding all 16 MiB. Under a backlog the pages would soon be needed again. */
static void give_back(uint64_t old_tail, uint64_t tail, uint64_t head)
{
    uint64_t from = old_tail - old_tail % GIVEN_BACK_TOGETHER;
    uint64_t to = tail - tail % GIVEN_BACK_TOGETHER;
    for (size_t size = 0; from < to && head - from <= shared_memory.header->queue_size / 4;
         from += size) {
        size = size_before_wrap(from, to - from);
        madvise(byte_at(from), size, MADV_REMOVE);
    }
}

void queue_acknowledge(struct queue *queue, uint64_t sequence)
{
    struct region_header *header = shared_memory.header;
    uint64_t head = queue_head();
    uint64_t tail = header->queue_tail;
    /* A frame that is still being sent must stay, even if an earlier connection delivered it. */
    while (queue->acknowledged < sequence && tail < head && end_of_frame_at(tail) <= queue->sent) {
        tail = end_of_frame_at(tail);
        queue->acknowledged++;
    }
    give_back(header->queue_tail, tail, head);
    /* An empty queue starts over, so that a steady job keeps touching the same few pages. */
    if (tail == head) {
        tail = (tail + header->queue_size - 1) / header->queue_size * header->queue_size;
        queue->sent = queue->frame_end = tail;
    }
    STORE_RELEASE(header->queue_tail, tail);
}

void queue_drop(struct queue *queue)
{
    queue->sent = queue_head();
    queue_acknowledge(queue, UINT64_MAX);
}

void queue_rewind(struct queue *queue)
{
    queue->sent = queue->frame_end = shared_memory.header->queue_tail;
}
