/* Everything here is read with pread: mapping the region would allocate its holes. */
#include "proto/salvage.h"

#include "proto/ring_reader.h"
#include "proto/slot_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

/* Slots are copied and read in groups of about this much. Only a larger backlog loses the order
 * of events between threads. */
#define GROUP_BYTES (16 * MIB)

/* A live sender updates `alive_time` at least this often. */
#define ALIVE_PERIOD (150 * MILLISECOND)

struct copy {
    struct salvage *salvage;
    struct region_header header;
    struct ring_reader reader;
    struct slot *slots[REGION_MAX_SLOTS];
    uint64_t last_sequence;
};

bool salvage_accepts(int region)
{
    int seals = fcntl(region, F_GET_SEALS);
    return seals >= 0 && (seals & F_SEAL_SHRINK);
}

bool salvage_try_seal(int region)
{
    return fcntl(region, F_ADD_SEALS, F_SEAL_WRITE) == 0;
}

static bool read_at(const struct copy *copy, void *destination, size_t size, size_t offset)
{
    return pread(copy->salvage->region, destination, size, (off_t)offset) == (ssize_t)size;
}

static bool is_time(int64_t time)
{
    return time >= 0 && time <= MAX_MONOTONIC_TIME;
}

static bool header_is_sound(struct region_header *header)
{
    const struct region_state *state = region_current_state(header);
    return header->magic == REGION_MAGIC && header->version == REGION_VERSION &&
           header->queue_size >= REGION_MIN_QUEUE_SIZE &&
           header->queue_size <= REGION_MAX_QUEUE_SIZE &&
           header->slot_size >= REGION_MIN_SLOT_SIZE && header->slot_size <= REGION_MAX_SLOT_SIZE &&
           header->slot_count <= REGION_MAX_SLOTS && header->names_size <= REGION_NAMES_SIZE &&
           header->published < INT64_MAX && is_time(header->alive_time) &&
           is_time(header->exit_time) && is_time(state->origin.time) && is_time(state->cut.time);
}

/* ---- The queue ---- */

static bool read_queue(const struct copy *copy, char *destination, size_t size, uint64_t position)
{
    size_t offset = position % copy->header.queue_size;
    size_t first = MIN(size, copy->header.queue_size - offset);
    return read_at(copy, destination, first, REGION_QUEUE_OFFSET + offset) &&
           read_at(copy, destination + first, size - first, REGION_QUEUE_OFFSET);
}

static int deliver_frame(struct copy *copy, uint64_t position, size_t size)
{
    AUTO_FREE char *body = malloc(size + 1);
    if (!body || !read_queue(copy, body, size, position))
        return -EIO;
    CLEANUP(message_arena_free) struct message_arena arena = {0};
    Profd__ToDaemon *message =
        frame_unpack(&arena, &profd__to_daemon__descriptor, (struct text){body, size});
    if (!message || message->message_case != PROFD__TO_DAEMON__MESSAGE_BATCH)
        return -EBADMSG;
    struct salvage *salvage = copy->salvage;
    if (message->batch->sequence <= salvage->last_received)
        return 0;
    return salvage->deliver(salvage->context, message->batch) ? 0 : -EBADMSG;
}

static int salvage_queue(struct copy *copy)
{
    uint64_t head = region_current_state(&copy->header)->queue_head;
    uint64_t position = copy->header.queue_tail;
    if (position >= head || copy->header.published <= copy->salvage->last_received)
        return 0;
    if (head - position > copy->header.queue_size)
        return -EBADMSG;
    while (position < head) {
        char header[FRAME_HEADER_SIZE];
        if (head - position < sizeof header || !read_queue(copy, header, sizeof header, position))
            return -EBADMSG;
        size_t size = frame_body_size(header);
        position += sizeof header;
        if (size > MAX_FRAME_SIZE || size > head - position)
            return -EBADMSG;
        int result = deliver_frame(copy, position, size);
        if (result < 0)
            return result;
        position += size;
    }
    return 0;
}

/* ---- The rings ---- */

static bool cursor_is_sound(const struct slot_cursor *cursor)
{
    if (cursor->depth > MAX_SPAN_DEPTH || !is_time(cursor->last_time) ||
        !is_time(cursor->thread.start))
        return false;
    for (uint32_t depth = 0; depth < cursor->depth; depth++) {
        if (!is_time(cursor->spans[depth].start) || !is_time(cursor->spans[depth].child_time))
            return false;
    }
    return true;
}

static bool read_slot_part(const struct copy *copy, struct slot *slot, size_t slot_offset,
                           void *part, size_t size)
{
    return read_at(copy, part, size, slot_offset + (size_t)((char *)part - (char *)slot));
}

/* Returns the bytes copied, or a negative errno. */
static ssize_t load_slot(struct copy *copy, size_t index, struct slot *slot)
{
    size_t offset = region_slot_offset(&copy->header, index);
    if (!read_at(copy, slot, sizeof *slot, offset))
        return -EIO;
    /* The process may have died with the spare cursor half written. */
    struct slot_cursor *cursor = slot_current_cursor(slot, copy->header.published);
    cursor->sequence = copy->header.published;
    slot->cursors[cursor == &slot->cursors[0]] = *cursor;
    slot->wants_describing = 1;

    uint32_t words = region_ring_words(&copy->header);
    uint32_t head = slot->writer.head;
    uint32_t tail = cursor->tail;
    if (!cursor_is_sound(cursor) || head >= words || tail >= words)
        return -EBADMSG;
    size_t first = ((head < tail ? words : head) - tail) * sizeof(uint64_t);
    size_t second = head < tail ? head * sizeof(uint64_t) : 0;
    if (!read_slot_part(copy, slot, offset, slot->ring + tail, first) ||
        !read_slot_part(copy, slot, offset, slot->ring, second))
        return -EIO;
    return (ssize_t)(sizeof *slot + first + second);
}

static int drain_group(struct copy *copy)
{
    struct salvage *salvage = copy->salvage;
    struct anchor now = ticks_anchor(copy->header.use_tsc);
    now.time += salvage->clock_ahead;
    if (!copy->header.use_tsc)
        now.ticks = (uint64_t)now.time;

    /* Each round reads at least one record. A ring has no more of them than it has words. */
    size_t rounds_left = copy->reader.slot_count * region_ring_words(&copy->header) + 1;
    for (bool is_done = false; !is_done; rounds_left--) {
        struct drained drained = ring_reader_drain(&copy->reader, now);
        is_done = drained.reaches_now;
        drained.batch->sequence = ++copy->last_sequence;
        drained.batch->until = MIN(drained.batch->until, (uint64_t)salvage->end);
        if (rounds_left == 0 || !salvage->deliver(salvage->context, drained.batch))
            return -EBADMSG;
        ring_reader_publish(&copy->reader, 0);
    }
    return 0;
}

static int salvage_group(struct copy *copy, size_t *next_slot)
{
    const struct region_header original = copy->header;
    int result = 0;
    copy->reader.slot_count = 0;
    for (size_t loaded = 0; loaded < GROUP_BYTES && *next_slot < original.slot_count;) {
        size_t index = (*next_slot)++;
        struct slot *slot = mmap(NULL, original.slot_size, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        ssize_t size = slot == MAP_FAILED ? -ENOMEM : load_slot(copy, index, slot);
        if (size >= 0) {
            copy->slots[copy->reader.slot_count++] = slot;
            loaded += (size_t)size;
            continue;
        }
        result = (int)size;
        if (slot != MAP_FAILED)
            munmap(slot, original.slot_size);
    }
    int drained = drain_group(copy);
    for (size_t index = 0; index < copy->reader.slot_count; index++)
        munmap(copy->slots[index], original.slot_size);

    /* The next group starts from the same cut, but must not report the same losses. */
    struct region_state reached = *region_current_state(&copy->header);
    copy->header = original;
    memcpy(region_current_state(&copy->header)->losses, reached.losses, sizeof reached.losses);
    return result < 0 ? result : drained;
}

static int salvage_rings(struct copy *copy)
{
    AUTO_FREE char *names = malloc(copy->header.names_size + 1);
    struct batch_builder *builder = batch_builder_new();
    int result = names && builder ? 0 : -ENOMEM;
    if (result == 0 && !read_at(copy, names, copy->header.names_size, REGION_NAMES_OFFSET))
        result = -EIO;
    if (result == 0) {
        copy->reader = (struct ring_reader){
            .header = &copy->header, .slots = copy->slots, .names = names, .builder = builder};
        copy->last_sequence = MAX(copy->header.published, copy->salvage->last_received);
        size_t next_slot = 0;
        do {
            int group_result = salvage_group(copy, &next_slot);
            result = result < 0 ? result : group_result;
        } while (next_slot < copy->header.slot_count);
    }
    batch_builder_free(builder);
    return result;
}

int salvage_run(struct salvage *salvage)
{
    salvage->end = 0;
    salvage->has_exited = false;
    AUTO_FREE struct copy *copy = calloc(1, sizeof *copy);
    if (!copy)
        return -ENOMEM;
    copy->salvage = salvage;
    struct region_header *header = &copy->header;
    if (!read_at(copy, header, sizeof *header, 0) || !header_is_sound(header))
        return -EBADMSG;

    /* If the daemon was slow to notice, the process's own last sign of life is the better bound. */
    salvage->has_exited = header->exit_time != 0;
    salvage->end = salvage->has_exited ? header->exit_time : header->alive_time + ALIVE_PERIOD;
    salvage->end = CLAMP(salvage->noticed, 0, salvage->end);

    int result = salvage_queue(copy);
    if (result == 0 && header->epoch != 0)
        result = salvage_rings(copy);
    if (result == 0 && header->has_private_slots && !salvage->has_exited)
        result = -ENODATA;
    return result;
}
