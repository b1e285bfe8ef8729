#include "proto/slot_reader.h"

#include "proto/stack_text.h"

#define NO_OWNER UINT32_MAX

_Static_assert(RECORD_TRACKED_THREAD == RECORD_POINT + PROFD__POINT_KIND__THREAD_START,
               "it takes the place of the one point that no thread writes into its own ring");

struct reading {
    struct drain *drain;
    struct batch_builder *builder;
    struct slot *slot;
    struct slot_cursor *cursor;
    struct ring_cursor ring;
    uint32_t carried_depth; /* spans below it were open before this batch */
    uint32_t index_at_depth[MAX_SPAN_DEPTH];
};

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
        STORE_RELAXED(counter->reported, count);
    }
}

static void report_loss_now(struct reading *reading, Profd__LossReason reason, uint64_t events)
{
    const struct tick_scale *scale = &reading->drain->scale;
    batch_builder_add_loss(reading->builder, reason, scale->base.time,
                           ticks_to_time(scale->cut, scale), events);
}

/* ---- Thread messages ---- */

static uint32_t stack_name(struct batch_builder *builder, const struct stack_text *text,
                           uint32_t name)
{
    struct stack_text_copy copy;
    if (!batch_builder_has_room_for_stack_name(builder))
        return batch_builder_handle(builder, NAME_OVERFLOW);
    if ((name & NAME_IS_TEXT) && stack_text_read(text, name, &copy))
        return batch_builder_name(builder, copy.category, copy.name);
    return batch_builder_handle(builder, name);
}

static void open_message(struct reading *reading)
{
    if (reading->builder->thread)
        return;
    batch_builder_open_thread(reading->builder);
    reading->carried_depth = reading->cursor->depth;
    for (uint32_t depth = 0; depth < reading->cursor->depth; depth++) {
        const struct open_span *span = &reading->cursor->spans[depth];
        uint32_t name = stack_name(reading->builder, &reading->slot->reader_text, span->name);
        reading->index_at_depth[depth] =
            batch_builder_add_span(reading->builder, span->start, name, depth, span->flags);
        batch_builder_add_child_time(reading->builder, span->child_time);
    }
}

/* The ring is about to give up the only copy of these names. */
static void keep_text_names(struct reading *reading)
{
    const struct batch_builder *builder = reading->builder;
    uint32_t below = 0;
    for (uint32_t depth = 0; depth < reading->cursor->depth; depth++) {
        uint32_t *name = &reading->cursor->spans[depth].name;
        if ((*name & NAME_IS_TEXT) && depth >= reading->carried_depth) {
            uint32_t index = builder->thread->span_name[reading->index_at_depth[depth]];
            *name =
                stack_text_push(&reading->slot->reader_text, below,
                                string_table_get(&builder->strings, builder->name_category[index]),
                                string_table_get(&builder->strings, builder->name_text[index]));
        }
        if (*name & NAME_IS_TEXT)
            below = *name;
    }
}

static void end_thread(struct reading *reading, int64_t time)
{
    struct slot_cursor *cursor = reading->cursor;
    if (!cursor->is_live)
        return;
    open_message(reading);
    batch_builder_close_thread(reading->builder, &cursor->thread, MAX(time, cursor->thread.start));
    cursor->is_live = false;
    cursor->depth = 0;
}

static void adopt_thread(struct reading *reading, const struct thread_identity *identity)
{
    struct slot_cursor *cursor = reading->cursor;
    if (!cursor->is_live || identity->serial != cursor->thread.serial) {
        end_thread(reading, MAX(cursor->last_time, reading->drain->scale.base.time));
        cursor->last_time = 0;
    }
    cursor->thread = *identity;
    cursor->is_live = identity->serial != 0;
    if (cursor->is_live)
        open_message(reading);
}

/* ---- Records ---- */

/* No two events of a thread share a time, so nesting never depends on a viewer's tie-break. */
static inline int64_t advance_time(struct slot_cursor *cursor, int64_t time)
{
    cursor->last_time = MAX(time, cursor->last_time + 1);
    return cursor->last_time;
}

static inline uint32_t begin_span(struct reading *reading, int64_t time, uint32_t handle,
                                  uint32_t name, uint32_t flags)
{
    struct slot_cursor *cursor = reading->cursor;
    if (UNLIKELY(cursor->depth >= MAX_SPAN_DEPTH))
        return NO_OWNER;
    time = advance_time(cursor, time);
    uint32_t index = batch_builder_add_span(reading->builder, time, name, cursor->depth, flags);
    cursor->spans[cursor->depth] = (struct open_span){time, 0, handle, flags};
    reading->index_at_depth[cursor->depth++] = index;
    return index * 2;
}

static inline uint32_t end_span(struct reading *reading, int64_t time)
{
    struct slot_cursor *cursor = reading->cursor;
    if (UNLIKELY(cursor->depth == 0))
        return NO_OWNER;
    uint32_t depth = --cursor->depth;
    int64_t duration = advance_time(cursor, time) - cursor->spans[depth].start;
    batch_builder_end_span(reading->builder, reading->index_at_depth[depth], duration);
    if (depth > 0)
        cursor->spans[depth - 1].child_time += duration;
    reading->carried_depth = MIN(reading->carried_depth, depth);
    return reading->index_at_depth[depth] * 2;
}

static uint32_t innermost_span_plus_one(const struct reading *reading)
{
    uint32_t depth = reading->cursor->depth;
    return depth > 0 ? reading->index_at_depth[depth - 1] + 1 : 0;
}

static uint32_t read_named_begin(struct reading *reading, const struct record *record, int64_t time,
                                 uint32_t flags)
{
    uint32_t handle = (uint32_t)record->first;
    uint32_t name = handle & NAME_IS_TEXT
                        ? batch_builder_name(reading->builder, record_first_text(record),
                                             record_second_text(record))
                        : batch_builder_handle(reading->builder, handle);
    return begin_span(reading, time, handle, name, flags);
}

static void note_step(struct step_state *step, const struct batch_point *point)
{
    if (point->time >= step->start)
        *step =
            (struct step_state){point->value, point->time, point->kind == PROFD__POINT_KIND__STEP};
}

static uint32_t read_point(struct reading *reading, const struct record *record, int64_t time)
{
    struct batch_builder *builder = reading->builder;
    struct batch_point point = {
        .kind = (Profd__PointKind)(record_kind(&record->stamp) - RECORD_POINT),
        .time = advance_time(reading->cursor, time),
        .span_plus_one = innermost_span_plus_one(reading),
        .id = record->first,
        .value = (int64_t)record->second,
    };
    switch (point.kind) {
    case PROFD__POINT_KIND__INSTANT:
    case PROFD__POINT_KIND__COUNTER:
        point.name =
            point.id == NAME_IS_TEXT && record->first_size > 0
                ? batch_builder_name(builder, record_first_text(record), record_second_text(record))
                : batch_builder_handle(builder, (uint32_t)point.id);
        point.id = 0;
        break;
    case PROFD__POINT_KIND__ASYNC_BEGIN:
    case PROFD__POINT_KIND__ASYNC_END:
        point.name = batch_builder_handle(builder, (uint32_t)point.value);
        point.value = 0;
        break;
    case PROFD__POINT_KIND__ALLOC:
    case PROFD__POINT_KIND__FREE:
        point.name = batch_builder_name(builder, text_of("memory"), record_first_text(record));
        break;
    case PROFD__POINT_KIND__STEP:
    case PROFD__POINT_KIND__STEP_END:
        note_step(&reading->drain->state->step, &point);
        break;
    case PROFD__POINT_KIND__ERROR:
        point.value = batch_builder_string(builder, record_first_text(record));
        break;
    default:
        break;
    }
    return batch_builder_add_point(builder, &point);
}

static void read_arg(struct reading *reading, const struct record *record, uint32_t owner)
{
    if (owner == NO_OWNER || record->first > PROFD__ARG_TYPE__STRING)
        return;
    struct batch_builder *builder = reading->builder;
    int64_t value = record->first == PROFD__ARG_TYPE__STRING
                        ? batch_builder_string(builder, record_second_text(record))
                        : (int64_t)record->second;
    batch_builder_add_arg(builder, owner, batch_builder_string(builder, record_first_text(record)),
                          (Profd__ArgType)record->first, value);
}

static void read_thread(struct reading *reading, const struct record *record)
{
    struct thread_identity identity;
    if (record->first != reading->drain->epoch || record->first_size != sizeof identity)
        return;
    memcpy(&identity, record->text, sizeof identity);
    adopt_thread(reading, &identity);
    reading->cursor->epoch = reading->drain->epoch;
}

static void read_thread_end(struct reading *reading, const struct record *record, int64_t time)
{
    struct slot_cursor *cursor = reading->cursor;
    if (record->first_size == sizeof cursor->thread.name)
        memcpy(cursor->thread.name, record->text, sizeof cursor->thread.name);
    cursor->thread.given_name = record->first;
    end_thread(reading, advance_time(cursor, time));
}

/* It makes a message of its own. */
static void read_tracked_thread(struct reading *reading, const struct record *record)
{
    struct batch_builder *builder = reading->builder;
    const struct tick_scale *scale = &reading->drain->scale;
    struct thread_identity identity;
    if (builder->thread || record->first != reading->drain->epoch ||
        record->first_size != sizeof identity)
        return;
    memcpy(&identity, record->text, sizeof identity);
    int64_t time = MAX(ticks_to_time(record_ticks(&record->stamp, scale), scale), identity.start);
    batch_builder_open_thread(builder);
    if (record->second < TRACKED_LIVES)
        batch_builder_add_point(
            builder,
            &(struct batch_point){.kind = PROFD__POINT_KIND__THREAD_START,
                                  .time = time,
                                  .name = batch_builder_handle(builder, (uint32_t)record->second)});
    batch_builder_close_thread(builder, &identity, record->second == TRACKED_ENDS ? time : 0);
}

/* Returns the event as an owner of arguments. */
static NOINLINE uint32_t read_record(struct reading *reading, const uint64_t *words)
{
    const struct tick_scale *scale = &reading->drain->scale;
    const struct record *record = (const void *)words;
    unsigned kind = record_kind(words);
    if (kind == RECORD_THREAD)
        read_thread(reading, record);
    if (kind == RECORD_TRACKED_THREAD) {
        read_tracked_thread(reading, record);
        return NO_OWNER;
    }
    if (!reading->builder->thread || reading->cursor->epoch != reading->drain->epoch)
        return NO_OWNER;
    int64_t ticks = record_ticks(words, scale);
    int64_t time = ticks_to_time(ticks, scale);
    switch (kind) {
    case RECORD_END:
        return end_span(reading, time);
    case RECORD_BEGIN:
        return begin_span(reading, time, (uint32_t)words[1],
                          batch_builder_handle(reading->builder, (uint32_t)words[1]), 0);
    case RECORD_BEGIN_TEXT:
        return read_named_begin(reading, record, time, 0);
    case RECORD_LATE_BEGIN:
        return read_named_begin(reading, record, past_ticks_to_time(ticks, scale), 0);
    case RECORD_EARLY_BEGIN:
        return read_named_begin(reading, record, scale->earliest_time,
                                PROFD__SPAN_FLAG__START_UNKNOWN);
    case RECORD_THREAD_END:
        read_thread_end(reading, record, time);
        return NO_OWNER;
    case RECORD_ARG:
        if (reading->cursor->depth > 0)
            read_arg(reading, record, (innermost_span_plus_one(reading) - 1) * 2);
        return NO_OWNER;
    default:
        return kind >= RECORD_POINT ? read_point(reading, record, time) : NO_OWNER;
    }
}

static void read_waiting_args(struct reading *reading, struct ring_cursor args, uint32_t owner)
{
    uint64_t lost = 0;
    for (int words = 0; (words = ring_cursor_peek(&args)) > 0; args.at += (uint32_t)words) {
        if (record_kind(args.ring + args.at) != RECORD_NEXT_ARG)
            break;
        if (batch_builder_has_room(reading->builder))
            read_arg(reading, (const void *)(args.ring + args.at), owner);
        else
            lost++;
    }
    if (lost > 0 && owner != NO_OWNER)
        report_loss_now(reading, PROFD__LOSS_REASON__ARGUMENTS, lost);
}

/* Reads plain begins and ends, nearly all of a busy ring, up to the first other thing. */
static void read_plain_spans(struct reading *reading)
{
    struct batch_builder *builder = reading->builder;
    if (!builder->thread || reading->cursor->epoch != reading->drain->epoch)
        return;
    const struct tick_scale scale = reading->drain->scale;
    const uint64_t *ring = reading->ring.ring;
    uint32_t at = reading->ring.at;
    uint32_t end = at <= reading->ring.head ? reading->ring.head : reading->ring.size - 1;
    end = MIN(end, at + BATCH_ROOM_EVENTS);
    size_t string_count = builder->strings.count;
    while (at + 1 < end && builder->strings.count == string_count) {
        unsigned kind = record_kind(ring + at);
        int64_t ticks = record_ticks(ring + at, &scale);
        if (ticks >= scale.cut)
            break;
        if (kind == RECORD_END) {
            end_span(reading, ticks_to_time(ticks, &scale));
            at += 1;
        } else if (kind == RECORD_BEGIN) {
            uint32_t handle = (uint32_t)ring[at + 1];
            begin_span(reading, ticks_to_time(ticks, &scale), handle,
                       batch_builder_handle(builder, handle), 0);
            at += 2;
        } else {
            break;
        }
    }
    reading->ring.at = at;
}

/* Arguments for the next event stay in the ring until that event can be read with them. */
static int peek_event(struct ring_cursor *ring)
{
    int words = 0;
    while ((words = ring_cursor_peek(ring)) > 0 &&
           record_kind(ring->ring + ring->at) == RECORD_NEXT_ARG)
        ring->at += (uint32_t)words;
    return words;
}

static bool read_records(struct reading *reading)
{
    const struct tick_scale *scale = &reading->drain->scale;
    while (batch_builder_has_room(reading->builder)) {
        struct ring_cursor event = reading->ring;
        int words = peek_event(&event);
        if (words < 0) {
            report_loss_now(reading, PROFD__LOSS_REASON__DAMAGED, 0);
            reading->ring.at = reading->ring.head;
        }
        const uint64_t *record = event.ring + event.at;
        if (words <= 0 || (record_is_timed(record_kind(record)) &&
                           ticks_must_wait(record_ticks(record, scale), scale)))
            return true;
        uint32_t owner = read_record(reading, record);
        if (event.at != reading->ring.at)
            read_waiting_args(reading, reading->ring, owner);
        reading->ring.at = event.at + (uint32_t)words;
        if (record_kind(record) <= RECORD_BEGIN && batch_builder_has_room(reading->builder))
            read_plain_spans(reading);
    }
    return false;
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
        uint32_t name = stack_name(reading->builder, &slot->writer_text,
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
    adopt_thread(reading, &identity);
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
        open_message(&reading);
    bool is_complete = read_records(&reading);
    if (is_complete)
        look_at_thread(&reading);
    else
        STORE_RELAXED(slot->wants_describing, 1);
    if (drain->builder->thread) {
        keep_text_names(&reading);
        batch_builder_close_thread(drain->builder, &reading.cursor->thread, 0);
    }
    reading.cursor->tail = reading.ring.at;
    return is_complete;
}
