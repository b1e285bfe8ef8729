#include "proto/shm/ring_reader.h"

#include "proto/shm/slot_reader.h"

/* How much of the rings one batch takes. */
enum {
    BATCH_RING_WORDS = 128 << 10,
    STAMP_SEARCH_WORDS = 64,
    LEAST_SHARE_WORDS = 8,
    MANY_BUSY_RINGS = 16,
    STRIDES = 2 * MANY_BUSY_RINGS,
    FIRST_STRIDE_TICKS = 1 << 16,
};

static double rate_between(struct anchor from, struct anchor to)
{
    int64_t ticks = (int64_t)(to.ticks - from.ticks);
    return ticks > 0 && to.time > from.time ? (double)(to.time - from.time) / (double)ticks : 0;
}

static struct tick_scale scale_of(const struct region_state *state, struct anchor now)
{
    int64_t ticks = (int64_t)(now.ticks - state->cut.ticks);
    ticks = CLAMP(ticks, 0, INT64_MAX >> (RECORD_KIND_BITS + 1));
    return (struct tick_scale){
        .base = state->cut,
        .now = ticks,
        .cut = ticks,
        .rate = rate_between(state->cut, now),
        .rate_before_base = rate_between(state->origin, now),
        .earliest_time = state->origin.time,
    };
}

/* Records cannot be told apart from the middle, but hardly any other word looks like the stamp of a
 * begin or an end since the last cut. If one does, the cut is as sound, and the batch of another
 * size. Returns its ticks, or -1. */
static int64_t find_stamp_before(struct ring_cursor ring, uint32_t offset,
                                 const struct tick_scale *scale)
{
    uint32_t at = (ring.at + offset) % ring.size;
    /* What lies between a wrap and the ring's end is stale, and so from before the last cut. */
    for (uint32_t back = 1; back <= MIN(STAMP_SEARCH_WORDS, MIN(offset, at)); back++) {
        const uint64_t *word = ring.ring + at - back;
        int64_t ticks = record_ticks(word, scale);
        if ((record_kind(word) == RECORD_BEGIN || record_kind(word) == RECORD_END) && ticks >= 0 &&
            ticks <= scale->now)
            return ticks;
    }
    return -1;
}

/* Lowers the cut to just after the ring's first `share` words. */
static void fit_cut_to_share(struct ring_cursor ring, uint32_t share, struct tick_scale *scale)
{
    int64_t latest = INT64_MIN;
    for (uint32_t taken = 0; taken < share || latest == INT64_MIN;) {
        int words = ring_cursor_peek(&ring);
        if (words <= 0)
            return;
        int64_t ticks = record_ticks(ring.ring + ring.at, scale);
        if (record_is_timed(record_kind(ring.ring + ring.at)) && ticks_are_plausible(ticks, scale))
            latest = MAX(latest, ticks);
        if (latest >= scale->cut)
            return;
        ring.at += (uint32_t)words;
        taken += (uint32_t)words;
    }
    scale->cut = latest + 1;
}

/* In all the rings. It stops counting once they are too many for a batch. */
static size_t words_before(const struct ring_reader *reader, const struct drain *drain, int64_t cut)
{
    size_t total = 0;
    for (size_t index = 0; index < reader->slot_count && total <= BATCH_RING_WORDS; index++) {
        struct ring_cursor ring = slot_unread_records(reader->slots[index], drain);
        for (int words; total <= BATCH_RING_WORDS && (words = ring_cursor_peek(&ring)) > 0;) {
            int64_t ticks = record_ticks(ring.ring + ring.at, &drain->scale);
            if (record_is_timed(record_kind(ring.ring + ring.at)) &&
                ticks_are_plausible(ticks, &drain->scale) && ticks >= cut)
                break;
            ring.at += (uint32_t)words;
            total += (size_t)words;
        }
    }
    return total;
}

/* Where many threads ran one after another, only the earliest uses its share. Without this, each
 * pass over all the rings would take a few events, and the cost would grow with their square. */
static void raise_cut(const struct ring_reader *reader, struct drain *drain)
{
    struct tick_scale *scale = &drain->scale;
    for (int64_t stride = FIRST_STRIDE_TICKS; scale->cut < scale->now; stride *= 2) {
        int64_t cut = MIN(scale->cut + stride, scale->now);
        size_t words = words_before(reader, drain, cut);
        if (words <= BATCH_RING_WORDS)
            scale->cut = cut;
        if (words > BATCH_RING_WORDS / 2)
            return;
    }
}

/* Takes stride after stride of whichever ring is furthest behind, without reading their records.
 * False if a ring has no span there to tell the time by. */
static bool fit_cut_by_strides(const struct ring_cursor *rings, size_t count, size_t words,
                               struct tick_scale *scale)
{
    const uint32_t stride = (uint32_t)(words / STRIDES);
    uint32_t taken[MANY_BUSY_RINGS] = {0};
    int64_t reached[MANY_BUSY_RINGS] = {0};
    size_t behind = 0;
    for (size_t strides = 0; strides < STRIDES && reached[behind] < scale->now; strides++) {
        taken[behind] += stride;
        reached[behind] = taken[behind] >= ring_cursor_pending(&rings[behind])
                              ? scale->now
                              : find_stamp_before(rings[behind], taken[behind], scale) + 1;
        if (reached[behind] == 0)
            return false;
        for (size_t index = 0; index < count; index++)
            behind = reached[index] < reached[behind] ? index : behind;
    }
    scale->cut = MIN(reached[behind], scale->now);
    return true;
}

/* Quiet threads are read whole, and the busy ones share what that leaves. */
static void choose_cut(const struct ring_reader *reader, struct drain *drain)
{
    size_t even_share = BATCH_RING_WORDS / MAX(reader->slot_count, 1);
    size_t left = BATCH_RING_WORDS;
    struct ring_cursor busy[MANY_BUSY_RINGS];
    size_t busy_count = 0;
    for (size_t index = 0; index < reader->slot_count; index++) {
        struct ring_cursor ring = slot_unread_records(reader->slots[index], drain);
        if (ring_cursor_pending(&ring) > even_share)
            busy[busy_count++ % MANY_BUSY_RINGS] = ring;
        else
            left -= ring_cursor_pending(&ring);
    }
    if (busy_count == 0 ||
        (busy_count < MANY_BUSY_RINGS && fit_cut_by_strides(busy, busy_count, left, &drain->scale)))
        return;
    uint32_t share = (uint32_t)MAX(left / busy_count, LEAST_SHARE_WORDS);
    for (size_t index = 0; index < reader->slot_count; index++) {
        struct ring_cursor ring = slot_unread_records(reader->slots[index], drain);
        if (ring_cursor_pending(&ring) > share)
            fit_cut_to_share(ring, share, &drain->scale);
    }
    if (busy_count >= MANY_BUSY_RINGS)
        raise_cut(reader, drain);
}

static void read_slots(struct ring_reader *reader, struct drain *drain, bool *has_news)
{
    for (; reader->pass.next_slot < reader->slot_count; reader->pass.next_slot++) {
        struct slot *slot = reader->slots[reader->pass.next_slot];
        if (!slot_has_news(slot, drain))
            continue;
        *has_news = true;
        if (!batch_builder_has_room(drain->builder) || !slot_read(slot, drain))
            return;
    }
    reader->pass.is_unfinished = false;
}

static void begin_pass(struct ring_reader *reader, struct drain *drain, struct anchor now)
{
    drain->scale = scale_of(drain->state, now);
    choose_cut(reader, drain);
    reader->pass.is_unfinished = true;
    reader->pass.next_slot = 0;
    reader->pass.now = now;
    reader->pass.cut = drain->scale.cut;
}

static void report_open_step(struct batch_builder *builder, const struct step_state *step)
{
    if (!step->is_open)
        return;
    profd__step__init(&builder->open_step);
    builder->open_step.number = step->number;
    builder->open_step.start = (uint64_t)step->start;
    builder->batch.open_step = &builder->open_step;
}

/* Returns the state that publishing will make current. */
static struct region_state *begin_batch(struct ring_reader *reader)
{
    struct region_header *header = reader->header;
    struct region_state *state = &header->states[(header->published + 1) & 1];
    *state = *region_current_state(header);
    batch_builder_reset(reader->builder, reader->names, &header->names_size);
    report_open_step(reader->builder, &state->step);
    return state;
}

static Profd__Batch *finish_batch(struct ring_reader *reader, const struct region_state *state)
{
    Profd__Batch *batch = batch_builder_finish(reader->builder);
    batch->sequence = reader->header->published + 1;
    batch->recording_since = (uint64_t)state->origin.time;
    batch->until = (uint64_t)state->cut.time;
    return batch;
}

struct drained ring_reader_drain(struct ring_reader *reader, struct anchor now)
{
    struct region_header *header = reader->header;
    struct drain drain = {
        .builder = reader->builder,
        .state = begin_batch(reader),
        .published = header->published,
        .epoch = header->epoch,
        .ring_words = region_ring_words(header),
    };
    if (!reader->pass.is_unfinished)
        begin_pass(reader, &drain, now);
    now = reader->pass.now;
    drain.scale = scale_of(drain.state, now);
    drain.scale.cut = reader->pass.cut;

    drain_report_losses(&drain, header->losses, drain.state->losses);
    struct drained drained = {.has_news = drain.builder->batch.n_losses > 0};
    read_slots(reader, &drain, &drained.has_news);
    if (!reader->pass.is_unfinished) {
        drained.reaches_now = drain.scale.cut == drain.scale.now;
        if (drained.reaches_now)
            drain.state->cut = (struct anchor){now.ticks, MAX(now.time, drain.state->cut.time)};
        else if (drain.scale.cut > 0)
            drain.state->cut = (struct anchor){drain.scale.base.ticks + (uint64_t)drain.scale.cut,
                                               ticks_to_time(drain.scale.cut, &drain.scale)};
    }
    drained.batch = finish_batch(reader, drain.state);
    return drained;
}

Profd__Batch *ring_reader_empty_batch(struct ring_reader *reader)
{
    return finish_batch(reader, begin_batch(reader));
}

void ring_reader_publish(struct ring_reader *reader, uint64_t queue_head)
{
    struct region_header *header = reader->header;
    uint64_t sequence = header->published + 1;
    header->states[sequence & 1].queue_head = queue_head;
    STORE_RELEASE(header->published, sequence);
    for (size_t index = 0; index < reader->slot_count; index++) {
        struct slot *slot = reader->slots[index];
        const struct slot_cursor *cursor = slot_current_cursor(slot, sequence);
        if (cursor->sequence == sequence)
            STORE_RELEASE(slot->tail, cursor->tail);
    }
}

void ring_reader_describe_all(struct ring_reader *reader)
{
    for (size_t index = 0; index < reader->slot_count; index++)
        STORE_RELAXED(reader->slots[index]->wants_describing, 1);
}

static void skip_losses(struct loss_counter *counters, uint64_t *reported)
{
    for (size_t reason = 0; reason < COUNTED_LOSS_REASONS; reason++) {
        reported[reason] = LOAD_ACQUIRE(counters[reason].count);
        STORE_RELAXED(counters[reason].reported, reported[reason]);
    }
}

void ring_reader_restart(struct ring_reader *reader, struct anchor now)
{
    struct region_header *header = reader->header;
    struct region_state *state = region_current_state(header);
    reader->pass.is_unfinished = false;
    state->origin = now;
    state->cut = now;
    state->step.is_open = LOAD_ACQUIRE(header->latest_step.is_open);
    state->step.number = LOAD_RELAXED(header->latest_step.number);
    state->step.start = LOAD_RELAXED(header->latest_step.start);
    skip_losses(header->losses, state->losses);
    for (size_t index = 0; index < reader->slot_count; index++) {
        struct slot *slot = reader->slots[index];
        struct slot_cursor *cursor = slot_current_cursor(slot, header->published);
        cursor->tail = LOAD_ACQUIRE(slot->writer.head);
        cursor->depth = 0;
        cursor->is_live = false;
        cursor->thread.serial = 0;
        skip_losses(slot->losses, cursor->losses);
        STORE_RELEASE(slot->tail, cursor->tail);
    }
    ring_reader_describe_all(reader);
}
