#include "proto/shm/slot_reader.h"

#include "proto/shm/slot_reading.h"

struct slot_cursor *slot_current_cursor(struct slot *slot, uint64_t published)
{
    uint64_t first = slot->cursors[0].sequence;
    uint64_t second = slot->cursors[1].sequence;
    return &slot->cursors[second <= published && (second > first || first > published)];
}

static struct slot_cursor *prepare_spare_cursor(struct slot *slot, uint64_t published)
{
    const struct slot_cursor *current = slot_current_cursor(slot, published);
    struct slot_cursor *spare = &slot->cursors[current == &slot->cursors[0]];
    spare->sequence = published + 1;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    const size_t start = offsetof(struct slot_cursor, tail);
    size_t end = offsetof(struct slot_cursor, spans) + current->depth * sizeof(struct open_span);
    memcpy((char *)spare + start, (const char *)current + start, end - start);
    return spare;
}

struct ring_cursor slot_unread_records(struct slot *slot, const struct drain *drain)
{
    uint32_t head = LOAD_ACQUIRE(slot->writer.head);
    uint32_t tail = slot_current_cursor(slot, drain->published)->tail;
    if (head >= drain->ring_words || tail >= drain->ring_words)
        head = tail = 0;
    return (struct ring_cursor){slot->ring, drain->ring_words, head, tail};
}

bool slot_has_news(struct slot *slot, const struct drain *drain)
{
    const struct slot_cursor *cursor = slot_current_cursor(slot, drain->published);
    if (LOAD_RELAXED(slot->writer.head) != cursor->tail || LOAD_RELAXED(slot->wants_describing))
        return true;
    if (LOAD_RELAXED(slot->writer.synced_epoch) == drain->epoch &&
        (cursor->showed_provisional || LOAD_RELAXED(slot->writer.unannounced) > 0))
        return true;
    for (size_t reason = 0; reason < COUNTED_LOSS_REASONS; reason++) {
        if (LOAD_RELAXED(slot->losses[reason].count) != cursor->losses[reason])
            return true;
    }
    return false;
}

static int64_t past_time_of(uint64_t ticks, const struct tick_scale *scale)
{
    return past_ticks_to_time((int64_t)(ticks - scale->base.ticks), scale);
}

void drain_report_losses(struct drain *drain, struct loss_counter *counters, uint64_t *reported)
{
    for (size_t reason = 0; reason < COUNTED_LOSS_REASONS; reason++) {
        struct loss_counter *counter = &counters[reason];
        uint64_t count = LOAD_ACQUIRE(counter->count);
        if (count == reported[reason])
            continue;
        batch_builder_add_loss(drain->builder, (Profd__LossReason)reason,
                               past_time_of(LOAD_RELAXED(counter->first_ticks), &drain->scale),
                               past_time_of(LOAD_RELAXED(counter->last_ticks), &drain->scale),
                               count - reported[reason]);
        reported[reason] = count;
        STORE_RELEASE(counter->reported, count);
    }
}

/* ---- Looking at a thread that has not said where it is ---- */

static bool read_identity(const struct slot *slot, struct thread_identity *identity)
{
    identity->serial = LOAD_ACQUIRE(slot->identity.serial);
    identity->start = LOAD_ACQUIRE(slot->identity.start);
    identity->tid = LOAD_ACQUIRE(slot->identity.tid);
    identity->name[0] = LOAD_ACQUIRE(slot->identity.name[0]);
    identity->name[1] = LOAD_ACQUIRE(slot->identity.name[1]);
    identity->given_name = LOAD_ACQUIRE(slot->identity.given_name);
    return identity->serial == LOAD_ACQUIRE(slot->identity.serial);
}

/* A thread that is stuck, or whose ring was full, has open spans that only its stack knows. The
 * stack may change as it is read, so these stand only until the thread's own records come. */
static void add_provisional_spans(struct reading *reading)
{
    struct slot *slot = reading->slot;
    const struct tick_scale *scale = &reading->drain->scale;
    bool is_synced = LOAD_ACQUIRE(slot->writer.synced_epoch) == reading->drain->epoch;
    if (is_synced && LOAD_ACQUIRE(slot->writer.unannounced) == 0)
        return;
    uint32_t stack_depth = LOAD_ACQUIRE(slot->writer.depth);
    int64_t time = reading->cursor->last_time;
    for (uint32_t depth = reading->cursor->depth; depth < MIN(stack_depth, MAX_SPAN_DEPTH);
         depth++) {
        uint64_t ticks = is_synced ? LOAD_RELAXED(slot->late[depth].ticks) : 0;
        if (ticks && (int64_t)(ticks - scale->base.ticks) >= scale->cut)
            break;
        time = MAX(time + 1, ticks ? past_time_of(ticks, scale) : scale->earliest_time);
        uint32_t name = reading_stack_name(reading->builder, &slot->writer_text,
                                           LOAD_RELAXED(slot->writer.names[depth]));
        batch_builder_add_span(reading->builder, time, name, depth,
                               PROFD__SPAN_FLAG__PROVISIONAL |
                                   (ticks ? 0 : PROFD__SPAN_FLAG__START_UNKNOWN));
        reading->cursor->showed_provisional = true;
    }
}

static void look_at_thread(struct reading *reading)
{
    struct slot_cursor *cursor = reading->cursor;
    struct thread_identity identity;
    if (!read_identity(reading->slot, &identity))
        return;
    bool is_same = identity.serial == cursor->thread.serial;
    bool is_all_read = LOAD_ACQUIRE(reading->slot->writer.head) == reading->ring.at;
    if (is_same ? !cursor->is_live : !is_all_read)
        return;
    reading_adopt_thread(reading, &identity);
    if (cursor->is_live && (is_all_read || cursor->epoch != reading->drain->epoch))
        add_provisional_spans(reading);
}

bool slot_read(struct slot *slot, struct drain *drain)
{
    struct reading reading = {.drain = drain, .builder = drain->builder, .slot = slot};
    __atomic_exchange_n(&slot->wants_describing, 0, __ATOMIC_ACQ_REL);
    reading.ring = slot_unread_records(slot, drain);
    reading.cursor = prepare_spare_cursor(slot, drain->published);
    reading.cursor->showed_provisional = false;
    drain_report_losses(drain, slot->losses, reading.cursor->losses);

    if (reading.cursor->is_live)
        reading_open_message(&reading);
    bool is_complete = reading_take_records(&reading);
    if (is_complete)
        look_at_thread(&reading);
    else
        STORE_RELAXED(slot->wants_describing, 1);
    if (drain->builder->thread)
        reading_close_message(&reading);
    reading.cursor->tail = reading.ring.at;
    return is_complete;
}
