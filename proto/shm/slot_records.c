/* A ring's records: pairs begins with ends, and attaches arguments. */
#include "proto/shm/slot_reading.h"

#define NO_OWNER UINT32_MAX

/* Two such messages fill a chunk. */
enum {
    MESSAGE_SPANS = (PACKED_MOST_SPANS - BATCH_ROOM_EVENTS) / 2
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

static inline void read_text_arg(struct batch_builder *builder, const uint64_t *words,
                                 uint32_t key_size, uint32_t size, uint32_t owner)
{
    struct cached_pair pair = batch_builder_pair(builder, words + RECORD_WORDS, key_size, size);
    batch_builder_add_arg(builder, owner, pair.key, PROFD__ARG_TYPE__STRING, pair.value);
}

static void read_arg(struct batch_builder *builder, const struct record *record, uint32_t owner)
{
    if (owner != NO_OWNER && record->first == PROFD__ARG_TYPE__STRING)
        read_text_arg(builder, &record->stamp, record->first_size,
                      record->first_size + record->second_size, owner);
    else if (owner != NO_OWNER && record->first < PROFD__ARG_TYPE__STRING)
        batch_builder_add_arg(builder, owner,
                              batch_builder_string(builder, record_first_text(record)),
                              (Profd__ArgType)record->first, (int64_t)record->second);
}

static inline void read_number(struct batch_builder *builder, uint64_t stamp, const uint64_t *words,
                               uint32_t span)
{
    bool is_double = stamp >> RECORD_KIND_BITS & 1;
    uint32_t key = batch_builder_key(
        builder, words + 2,
        (uint32_t)MIN(stamp >> NUMBER_KEY_SHIFT, NUMBER_KEY_WORDS * sizeof stamp));
    batch_builder_add_arg(builder, span * 2, key,
                          is_double ? PROFD__ARG_TYPE__DOUBLE : PROFD__ARG_TYPE__INT,
                          (int64_t)words[1]);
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
            read_number(reading->builder, words[0], words, innermost_span_plus_one(reading) - 1);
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

/* What reading plain spans changes at each record, apart from the memory that it shares. */
struct run {
    struct batch_builder *builder;
    struct open_span *open;
    uint32_t *index_at_depth;
    size_t first_span; /* the thread's, in the builder */
    size_t span_count;
    int64_t time;
    uint32_t depth;
    uint32_t least_depth;
};

static inline void run_begin(struct run *run, uint32_t handle, uint32_t name)
{
    struct batch_builder *builder = run->builder;
    size_t index = run->span_count++;
    builder->span_start[index] = (uint64_t)run->time;
    builder->span_duration[index] = 0;
    builder->span_name[index] = name;
    builder->span_depth[index] = run->depth;
    builder->span_flags[index] = PROFD__SPAN_FLAG__OPEN;
    run->open[run->depth] = (struct open_span){run->time, 0, handle, 0};
    run->index_at_depth[run->depth++] = (uint32_t)(index - run->first_span);
}

static inline void run_end(struct run *run)
{
    uint32_t depth = --run->depth;
    size_t index = run->first_span + run->index_at_depth[depth];
    int64_t duration = run->time - run->open[depth].start;
    run->builder->span_duration[index] = (uint64_t)duration;
    run->builder->span_flags[index] = (uint8_t)run->open[depth].flags;
    if (depth > 0)
        run->open[depth - 1].child_time += duration;
    run->least_depth = MIN(run->least_depth, depth);
}

/* Returns where it stopped. */
static inline uint32_t run_through(struct run *run, const uint64_t *ring, uint32_t at, uint32_t end,
                                   const struct tick_scale *scale)
{
    struct batch_builder *builder = run->builder;
    const size_t most_string_bytes = builder->string_bytes + BATCH_ROOM_STRING_BYTES;
    while (at + 1 < end) {
        uint64_t stamp = ring[at];
        unsigned kind = record_kind(&stamp);
        int64_t ticks = record_ticks(&stamp, scale);
        if (kind == RECORD_END && ticks < scale->cut && run->depth > 0) {
            run->time = MAX(ticks_to_time(ticks, scale), run->time + 1);
            run_end(run);
            at += 1;
            continue;
        }
        if (kind == RECORD_BEGIN && ticks < scale->cut && run->depth < MAX_SPAN_DEPTH) {
            uint32_t handle = (uint32_t)ring[at + 1];
            run->time = MAX(ticks_to_time(ticks, scale), run->time + 1);
            run_begin(run, handle, batch_builder_handle(builder, handle));
            at += 2;
        } else if (kind == RECORD_NUMBER && number_words(stamp) <= end - at && run->depth > 0) {
            read_number(builder, stamp, ring + at, run->index_at_depth[run->depth - 1]);
            at += number_words(stamp);
        } else if (kind == RECORD_ARG && end - at >= RECORD_WORDS && run->depth > 0) {
            const struct record record = *(const struct record *)(ring + at);
            uint64_t size = (uint64_t)record.first_size + record.second_size;
            if (record.first != PROFD__ARG_TYPE__STRING ||
                size > (end - at - RECORD_WORDS) * sizeof stamp)
                break;
            read_text_arg(builder, ring + at, record.first_size, (uint32_t)size,
                          run->index_at_depth[run->depth - 1] * 2);
            at += RECORD_WORDS + words_for(size);
        } else {
            break;
        }
        if (UNLIKELY(builder->string_bytes > most_string_bytes))
            break;
    }
    return at;
}

/* Reads plain begins, ends and arguments, nearly all of a busy ring, up to the first other thing.
 */
static void read_plain_spans(struct reading *reading)
{
    struct batch_builder *builder = reading->builder;
    struct slot_cursor *cursor = reading->cursor;
    if (!builder->thread || cursor->epoch != reading->drain->epoch)
        return;
    const struct tick_scale scale = reading->drain->scale;
    uint32_t at = reading->ring.at;
    uint32_t end = at <= reading->ring.head ? reading->ring.head : reading->ring.size - 1;
    struct run run = {builder,
                      cursor->spans,
                      reading->index_at_depth,
                      builder->span_count - builder->thread->n_span_start,
                      builder->span_count,
                      cursor->last_time,
                      cursor->depth,
                      reading->carried_depth};
    reading->ring.at =
        run_through(&run, reading->ring.ring, at, MIN(end, at + BATCH_ROOM_EVENTS), &scale);
    builder->span_count = run.span_count;
    builder->thread->n_span_start = run.span_count - run.first_span;
    cursor->last_time = run.time;
    cursor->depth = run.depth;
    reading->carried_depth = run.least_depth;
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
