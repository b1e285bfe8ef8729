/* Everything here is read with pread: mapping the region would allocate its holes. */
#include "proto/shm/salvage.h"

#include "proto/shm/ring_reader.h"
#include "proto/shm/slot_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

/* Slots are copied and read in groups of about this much. Only a larger backlog loses the order
 * of events between threads, and then the session is told. */
#define GROUP_BYTES (32 * MIB)
#define PAGES_OF_A_SLOT MAX(24 * KIB, (size_t)getpagesize())

/* A sound group takes well under a second. */
#define GROUP_PATIENCE MINUTE

/* A live sender updates `alive_time` at least this often. */
#define ALIVE_PERIOD (150 * MILLISECOND)

struct copy {
    struct salvage *salvage;
    struct region_header header;
    struct ring_reader reader;
    struct slot *slots[REGION_MAX_SLOTS];
    uint64_t last_sequence;
    size_t next_slot;
    bool wants_busy_slots; /* those with unread records, which come after the rest */
};

bool salvage_accepts(int region, uint32_t version)
{
    int seals = fcntl(region, F_GET_SEALS);
    return version == REGION_VERSION && seals >= 0 && (seals & F_SEAL_SHRINK);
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

bool salvage_is_enough(int region)
{
    struct region_header header;
    return pread(region, &header, sizeof header, 0) == (ssize_t)sizeof header &&
           header_is_sound(&header) && !header.has_private_slots;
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

/* Of the 133 KiB before the ring, a typical thread has used a few. Returns the bytes copied. */
static ssize_t load_stacks(const struct copy *copy, struct slot *slot, size_t offset,
                           struct slot_cursor *cursor)
{
    size_t late_size = MIN(slot->writer.depth, MAX_SPAN_DEPTH) * sizeof *slot->late;
    size_t spans_size = MIN(cursor->depth, MAX_SPAN_DEPTH) * sizeof *cursor->spans;
    if (!read_slot_part(copy, slot, offset, slot->late, late_size) ||
        !read_slot_part(copy, slot, offset, cursor->spans, spans_size) || !cursor_is_sound(cursor))
        return -EBADMSG;
    uint32_t names = 0;
    for (uint32_t depth = 0; depth < MAX_SPAN_DEPTH; depth++)
        names |= (depth < slot->writer.depth ? slot->writer.names[depth] : 0) |
                 (depth < cursor->depth ? cursor->spans[depth].name : 0);
    size_t text_size = names & NAME_IS_TEXT ? sizeof(struct stack_text) : 0;
    if (!read_slot_part(copy, slot, offset, &slot->writer_text, text_size) ||
        !read_slot_part(copy, slot, offset, &slot->reader_text, text_size))
        return -EIO;
    return (ssize_t)(PAGES_OF_A_SLOT + late_size + 2 * spans_size + 2 * text_size);
}

/* Returns the bytes copied, 0 if the slot is not wanted now, or a negative errno. */
static ssize_t load_slot(struct copy *copy, size_t index, struct slot *slot)
{
    size_t offset = region_slot_offset(&copy->header, index);
    const size_t cursor_size = offsetof(struct slot_cursor, spans);
    if (!read_at(copy, slot, offsetof(struct slot, late), offset) ||
        !read_slot_part(copy, slot, offset, &slot->cursors[0], cursor_size) ||
        !read_slot_part(copy, slot, offset, &slot->cursors[1], cursor_size))
        return -EIO;
    struct slot_cursor *cursor = slot_current_cursor(slot, copy->header.published);
    uint32_t words = region_ring_words(&copy->header);
    uint32_t head = slot->writer.head;
    uint32_t tail = cursor->tail;
    if ((head != tail) != copy->wants_busy_slots)
        return 0;
    /* The process may have died with the spare cursor half written. */
    cursor->sequence = copy->header.published;
    slot->cursors[cursor == &slot->cursors[0]].sequence = UINT64_MAX;
    slot->wants_describing = 1;

    ssize_t stacks = load_stacks(copy, slot, offset, cursor);
    if (stacks < 0 || head >= words || tail >= words)
        return -EBADMSG;
    size_t first = ((head < tail ? words : head) - tail) * sizeof(uint64_t);
    size_t second = head < tail ? head * sizeof(uint64_t) : 0;
    if (!read_slot_part(copy, slot, offset, slot->ring + tail, first) ||
        !read_slot_part(copy, slot, offset, slot->ring, second))
        return -EIO;
    return stacks + (ssize_t)(first + second);
}

static int drain_group(struct copy *copy)
{
    struct salvage *salvage = copy->salvage;
    struct anchor now = ticks_anchor(copy->header.use_tsc);
    now.time += salvage->clock_ahead;
    if (!copy->header.use_tsc)
        now.ticks = (uint64_t)now.time;
    bool has_more_slots = copy->next_slot < copy->header.slot_count;
    bool is_split = copy->wants_busy_slots && has_more_slots;
    int64_t start = region_current_state(&copy->header)->cut.time;
    int64_t furthest = copy->wants_busy_slots && !has_more_slots ? salvage->end : start;

    int64_t deadline = monotonic_now() + GROUP_PATIENCE;
    for (bool is_done = false; !is_done; is_split = false) {
        struct drained drained = ring_reader_drain(&copy->reader, now);
        is_done = drained.reaches_now;
        drained.batch->sequence = ++copy->last_sequence;
        drained.batch->until = MIN(drained.batch->until, (uint64_t)furthest);
        if (is_split)
            batch_builder_add_loss(copy->reader.builder, PROFD__LOSS_REASON__UNORDERED, start,
                                   salvage->end, 0);
        if (monotonic_now() > deadline || !salvage->deliver(salvage->context, drained.batch))
            return -EBADMSG;
        ring_reader_publish(&copy->reader, 0);
    }
    return 0;
}

static int salvage_group(struct copy *copy)
{
    const struct region_header original = copy->header;
    int result = 0;
    copy->reader.slot_count = 0;
    copy->reader.pass.is_unfinished = false;
    for (size_t loaded = 0; loaded < GROUP_BYTES && copy->next_slot < original.slot_count;) {
        size_t index = copy->next_slot++;
        struct slot *slot = mmap(NULL, original.slot_size, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (slot == MAP_FAILED) {
            result = -ENOMEM;
            continue;
        }
        /* Neighbouring copies would otherwise be backed by huge pages. */
        madvise(slot, original.slot_size, MADV_NOHUGEPAGE);
        ssize_t size = load_slot(copy, index, slot);
        result = size < 0 ? (int)size : result;
        loaded += (size_t)MAX(size, 0);
        if (size > 0)
            copy->slots[copy->reader.slot_count++] = slot;
        else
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

static int salvage_slots(struct copy *copy, bool wants_busy_slots)
{
    copy->wants_busy_slots = wants_busy_slots;
    copy->next_slot = 0;
    int result = 0;
    do {
        int group_result = salvage_group(copy);
        result = MIN(result, group_result);
    } while (copy->next_slot < copy->header.slot_count);
    return result;
}

static int salvage_rings(struct copy *copy)
{
    AUTO_FREE char *names = malloc(copy->header.names_size + 1);
    struct batch_builder *builder = batch_builder_new();
    int result = names && builder ? 0 : -ENOMEM;
    if (result == 0 && !read_at(copy, names, copy->header.names_size, REGION_NAMES_OFFSET))
        result = -EIO;
    if (result == 0) {
        builder->packs_spans = true;
        copy->reader = (struct ring_reader){
            .header = &copy->header, .slots = copy->slots, .names = names, .builder = builder};
        copy->last_sequence = MAX(copy->header.published, copy->salvage->last_received);
        int quiet_result = salvage_slots(copy, false);
        result = salvage_slots(copy, true);
        result = MIN(result, quiet_result);
    }
    batch_builder_free(builder);
    return result;
}

int salvage_run(struct salvage *salvage)
{
    salvage->end = 0;
    salvage->has_exited = false;
    salvage->exit_status = -1;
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
    if (salvage->is_mute && !salvage->has_exited)
        salvage->end = salvage->noticed;
    salvage->end = CLAMP(salvage->noticed, 0, salvage->end);
    if (header->exit_note & EXIT_NOTED)
        salvage->exit_status = (int)(header->exit_note & EXIT_STATUS_MASK);

    int result = salvage_queue(copy);
    if (result == 0 && header->epoch != 0)
        result = salvage_rings(copy);
    /* Without an epoch, it ended before it had heard that it should record. */
    if (result == 0 && (header->epoch == 0 || header->has_private_slots))
        result = -ENODATA;
    return result;
}
