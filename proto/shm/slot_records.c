/* A ring's records: pairs begins with ends, and attaches arguments. */
#include "proto/shm/slot_reading.h"

#define NO_OWNER UINT32_MAX

/* Two such messages fill a chunk. */
enum {
    MESSAGE_SPANS = PACKED_MOST_SPANS / 2 - BATCH_ROOM_EVENTS
};

static void report_loss_now(struct reading *reading, Profd__LossReason reason, uint64_t events)
{
    const struct tick_scale *scale = &reading->drain->scale;
    batch_builder_add_loss(reading->builder, reason, scale->base.time,
                           ticks_to_time(scale->cut, scale), events);
}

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

static void read_point_name(struct batch_builder *builder, const struct record *record,
                            struct batch_point *point)
{
    enum point_name place = point_traits[point->kind].name;
    if (place == POINT_NAME_IN_ID) {
        point->name =
            point->id == NAME_IS_TEXT && record->first_size > 0
                ? batch_builder_name(builder, record_first_text(record), record_second_text(record))
                : batch_builder_handle(builder, (uint32_t)point->id);
        point->id = 0;
    } else if (place == POINT_NAME_IN_VALUE) {
        point->name = batch_builder_handle(builder, (uint32_t)point->value);
        point->value = 0;
    } else if (place == POINT_NAME_IS_POOL) {
        point->name = batch_builder_name(builder, text_of("memory"), record_first_text(record));
    }
}

static uint32_t read_point(struct reading *reading, const struct record *record, unsigned kind,
                           int64_t time)
{
    struct batch_point point = {
        .kind = (Profd__PointKind)kind,
        .time = advance_time(reading->cursor, time),
        .span_plus_one = innermost_span_plus_one(reading),
        .id = record->first,
        .value = (int64_t)record->second,
    };
    read_point_name(reading->builder, record, &point);
    if (point_traits[kind].has_message)
        point.value = batch_builder_string(reading->builder, record_first_text(record));
    if (point_traits[kind].moves_step)
        note_step(&reading->drain->state->step, &point);
    return batch_builder_add_point(reading->builder, &point);
}

static void read_arg(struct batch_builder *builder, const struct record *record, uint32_t owner)
{
    if (owner == NO_OWNER || record->first > PROFD__ARG_TYPE__STRING)
        return;
    int64_t value = record->first == PROFD__ARG_TYPE__STRING
                        ? batch_builder_string(builder, record_second_text(record))
                        : (int64_t)record->second;
    batch_builder_add_arg(builder, owner, batch_builder_string(builder, record_first_text(record)),
                          (Profd__ArgType)record->first, value);
}

static inline uint32_t number_key(struct batch_builder *builder, uint64_t stamp,
                                  const uint64_t *words)
{
    return batch_builder_key(
        builder, words + 2,
        (uint32_t)MIN(stamp >> NUMBER_KEY_SHIFT, NUMBER_KEY_WORDS * sizeof stamp));
}

static inline Profd__ArgType number_type(uint64_t stamp)
{
    return stamp >> RECORD_KIND_BITS & 1 ? PROFD__ARG_TYPE__DOUBLE : PROFD__ARG_TYPE__INT;
}

static void read_thread(struct reading *reading, const struct record *record)
{
    struct thread_identity identity;
    if (record->first != reading->drain->epoch || record->first_size != sizeof identity)
        return;
    memcpy(&identity, record->text, sizeof identity);
    reading_adopt_thread(reading, &identity);
    reading->cursor->epoch = reading->drain->epoch;
}

static void read_thread_end(struct reading *reading, const struct record *record, int64_t time)
{
    struct slot_cursor *cursor = reading->cursor;
    if (record->first_size == sizeof cursor->thread.name)
        memcpy(cursor->thread.name, record->text, sizeof cursor->thread.name);
    cursor->thread.given_name = record->first;
    reading_end_thread(reading, advance_time(cursor, time));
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
            read_arg(reading->builder, record, (innermost_span_plus_one(reading) - 1) * 2);
        return NO_OWNER;
    case RECORD_NUMBER:
        if (reading->cursor->depth > 0)
            batch_builder_add_arg(reading->builder, (innermost_span_plus_one(reading) - 1) * 2,
                                  number_key(reading->builder, words[0], words),
                                  number_type(words[0]), (int64_t)words[1]);
        return NO_OWNER;
    case RECORD_ANY_POINT:
        return read_point(reading, record, record->point_kind, time);
    default:
        return kind >= RECORD_POINT ? read_point(reading, record, kind - RECORD_POINT, time)
                                    : NO_OWNER;
    }
}

static void read_waiting_args(struct reading *reading, struct ring_cursor args, uint32_t owner)
{
    uint64_t lost = 0;
    for (int words = 0; (words = ring_cursor_peek(&args)) > 0; args.at += (uint32_t)words) {
        if (record_kind(args.ring + args.at) != RECORD_NEXT_ARG)
            break;
        if (batch_builder_has_room(reading->builder))
            read_arg(reading->builder, (const void *)(args.ring + args.at), owner);
        else
            lost++;
    }
    if (lost > 0 && owner != NO_OWNER)
        report_loss_now(reading, PROFD__LOSS_REASON__ARGUMENTS, lost);
}

/* ---- Plain begins, ends and arguments, which are nearly all of a busy ring ---- */

/* What reading them changes at each record, apart from the memory that it shares. */
struct stretch {
    const uint64_t *at;
    size_t span_count; /* these two are the builder's */
    size_t arg_count;
    int64_t time;
    uint32_t depth;
    uint32_t least_depth;
};

static inline void stretch_add_arg(struct stretch *stretch, struct reading *reading, uint32_t key,
                                   Profd__ArgType type, int64_t value)
{
    batch_builder_put_arg(reading->builder, stretch->arg_count++,
                          reading->index_at_depth[stretch->depth - 1] * 2, key, type, value);
}

/* False if the record is not for a stretch to read. */
static inline bool stretch_read_arg(struct stretch *stretch, struct reading *reading,
                                    uint64_t stamp, size_t room)
{
    struct batch_builder *builder = reading->builder;
    const uint64_t *words = stretch->at;
    if (record_kind(&stamp) == RECORD_NUMBER && number_words(stamp) <= room) {
        stretch_add_arg(stretch, reading, number_key(builder, stamp, words), number_type(stamp),
                        (int64_t)words[1]);
        stretch->at += number_words(stamp);
        return true;
    }
    const struct record *record = (const void *)words;
    if (record_kind(&stamp) != RECORD_ARG || room < RECORD_WORDS ||
        record->first != PROFD__ARG_TYPE__STRING)
        return false;
    uint32_t key_size = LOAD_RELAXED(record->first_size);
    uint64_t size = (uint64_t)key_size + record->second_size;
    if (size > (room - RECORD_WORDS) * sizeof stamp)
        return false;
    struct cached_pair pair =
        batch_builder_pair(builder, words + RECORD_WORDS, key_size, (uint32_t)size);
    stretch_add_arg(stretch, reading, pair.key, PROFD__ARG_TYPE__STRING, pair.value);
    stretch->at += RECORD_WORDS + words_for(size);
    return true;
}

static inline void stretch_begin(struct stretch *stretch, struct reading *reading,
                                 size_t first_span, uint32_t handle, uint32_t name)
{
    struct batch_builder *builder = reading->builder;
    size_t index = stretch->span_count++;
    builder->span_start[index] = (uint64_t)stretch->time;
    builder->span_duration[index] = 0;
    builder->span_name[index] = name;
    builder->span_depth[index] = stretch->depth;
    reading->cursor->spans[stretch->depth] = (struct open_span){stretch->time, 0, handle, 0};
    reading->index_at_depth[stretch->depth++] = (uint32_t)(index - first_span);
    builder->span_flags[index] = PROFD__SPAN_FLAG__OPEN;
    stretch->at += 2;
}

static inline void stretch_end(struct stretch *stretch, struct reading *reading, size_t first_span)
{
    struct batch_builder *builder = reading->builder;
    struct open_span *open = &reading->cursor->spans[--stretch->depth];
    size_t index = first_span + reading->index_at_depth[stretch->depth];
    int64_t duration = stretch->time - open->start;
    builder->span_duration[index] = (uint64_t)duration;
    open[stretch->depth > 0 ? -1 : 0].child_time += duration;
    builder->span_flags[index] = (uint8_t)open->flags;
    stretch->least_depth = MIN(stretch->least_depth, stretch->depth);
    stretch->at += 1;
}

static NOINLINE struct stretch stretch_read(struct stretch stretch, struct reading *reading,
                                            size_t first_span, const uint64_t *end)
{
    enum {
        PREFETCH_WORDS = 96 /* the ring is in another core's cache */
    };
    struct batch_builder *builder = reading->builder;
    const struct tick_scale scale = reading->drain->scale;
    const size_t most_string_bytes = builder->string_bytes + BATCH_ROOM_STRING_BYTES;
    while (stretch.at + 1 < end) {
        uint64_t stamp = *stretch.at;
        unsigned kind = record_kind(&stamp);
        if (kind != RECORD_END && kind != RECORD_BEGIN) {
            if (stretch.depth == 0 ||
                !stretch_read_arg(&stretch, reading, stamp, (size_t)(end - stretch.at)))
                break;
            continue;
        }
        int64_t ticks = record_ticks(&stamp, &scale);
        if (UNLIKELY((uint64_t)ticks >= (uint64_t)scale.cut))
            break;
        int64_t time = MAX(ticks_before_cut_to_time(ticks, &scale), stretch.time + 1);
        if (kind == RECORD_END) {
            if (UNLIKELY(stretch.depth == 0))
                break;
            stretch.time = time;
            stretch_end(&stretch, reading, first_span);
            continue;
        }
        if (UNLIKELY(stretch.depth >= MAX_SPAN_DEPTH || builder->string_bytes > most_string_bytes))
            break;
        __builtin_prefetch(stretch.at + PREFETCH_WORDS);
        __builtin_prefetch(stretch.at + PREFETCH_WORDS + 8);
        uint32_t handle = (uint32_t)stretch.at[1];
        stretch.time = time;
        stretch_begin(&stretch, reading, first_span, handle, batch_builder_handle(builder, handle));
    }
    return stretch;
}

/* Up to the first other thing. */
static void read_plain_spans(struct reading *reading)
{
    struct batch_builder *builder = reading->builder;
    struct slot_cursor *cursor = reading->cursor;
    Profd__Thread *thread = builder->thread;
    if (!thread || cursor->epoch != reading->drain->epoch)
        return;
    struct ring_cursor *ring = &reading->ring;
    uint32_t end = ring->at <= ring->head ? ring->head : ring->size - 1;
    struct stretch stretch = {ring->ring + ring->at, builder->span_count, builder->arg_count,
                              cursor->last_time,     cursor->depth,       reading->carried_depth};
    stretch = stretch_read(stretch, reading, builder->span_count - thread->n_span_start,
                           ring->ring + MIN(end, ring->at + 2 * BATCH_ROOM_EVENTS));
    ring->at = (uint32_t)(stretch.at - ring->ring);
    thread->n_span_start += stretch.span_count - builder->span_count;
    thread->n_arg_owner += stretch.arg_count - builder->arg_count;
    builder->span_count = stretch.span_count;
    builder->arg_count = stretch.arg_count;
    cursor->last_time = stretch.time;
    cursor->depth = stretch.depth;
    reading->carried_depth = stretch.least_depth;
}

/* ---- Any record ---- */

/* Arguments for the next event stay in the ring until that event can be read with them. */
static int peek_event(struct ring_cursor *ring)
{
    int words = 0;
    while ((words = ring_cursor_peek(ring)) > 0 &&
           record_kind(ring->ring + ring->at) == RECORD_NEXT_ARG)
        ring->at += (uint32_t)words;
    return words;
}

/* Its spans are packed while they are still in the cache, and the thread goes on in another. */
static bool message_is_long(const struct batch_builder *builder)
{
    return builder->packs_spans && builder->thread &&
           builder->thread->n_span_start - builder->thread->n_earlier_child_time >= MESSAGE_SPANS;
}

bool reading_take_records(struct reading *reading)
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
        if (message_is_long(reading->builder)) {
            reading_close_message(reading);
            if (!batch_builder_has_room(reading->builder))
                return false;
            reading_open_message(reading);
        }
        uint32_t owner = read_record(reading, record);
        if (event.at != reading->ring.at)
            read_waiting_args(reading, reading->ring, owner);
        reading->ring.at = event.at + (uint32_t)words;
        unsigned kind = record_kind(record);
        if ((kind <= RECORD_BEGIN || kind == RECORD_NUMBER || kind == RECORD_ARG) &&
            batch_builder_has_room(reading->builder))
            read_plain_spans(reading);
    }
    return false;
}
