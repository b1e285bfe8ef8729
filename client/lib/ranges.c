#include "client/lib/ranges.h"

#include "client/include/profd_python.h"
#include "client/lib/emit.h"
#include "client/lib/lifecycle.h"
#include "client/lib/names.h"
#include "client/lib/ring_writer.h"
#include "client/lib/shared_memory.h"
#include "client/lib/slots.h"
#include "proto/profd.pb-c.h"
#include "proto/shm/stack_text.h"

/* The latest pops that found no range on their own thread. Writers hold the names' lock. */
static struct range strays[1024];
uint32_t ranges_stray_count;

static inline struct cut_text cut(const char *string)
{
    return utf8_cut_string(string ? string : "", MAX_STRING_SIZE);
}

static void count_loss(struct slot *slot, Profd__LossReason reason)
{
    if (ring_writer_sync(slot))
        shared_memory_count_loss(&slot->losses[reason], 1, 0);
}

/* ---- Beginning ---- */

static NOINLINE struct slot *slot_with_new_ranges(void)
{
    struct slot *slot = lifecycle_slot(1);
    if (!slot)
        return NULL;
    ISOLATED_SECTION(section);
    struct ranges *ranges = map_sparsely(-1, 0, sizeof *ranges);
    if (ranges)
        slots_add_ranges(slot, ranges);
    else
        count_loss(slot, PROFD__LOSS_REASON__NO_RING);
    return ranges ? slot : NULL;
}

static void claim_next_depth(struct slot_writer *writer, uint64_t key)
{
    writer->ranges->at_depth[writer->depth].key = key;
    writer->ranges->count++;
}

/* NULL if the range is not to begin. */
static inline struct slot *prepare_push(uint64_t key)
{
    struct slot_writer *writer = (struct slot_writer *)profd_thread_v1;
    struct slot *slot = LIKELY(writer->ranges) ? (struct slot *)writer : slot_with_new_ranges();
    if (!slot)
        return NULL;
    ranges_before_begin(&slot->writer);
    if (UNLIKELY(slot->writer.depth >= MAX_SPAN_DEPTH)) {
        count_loss(slot, PROFD__LOSS_REASON__TOO_DEEP);
        return NULL;
    }
    claim_next_depth(&slot->writer, key);
    return slot;
}

bool profd_collector_push(uint64_t key, profd_name_t name)
{
    struct slot *slot = prepare_push(key);
    if (slot)
        emit_begin(slot, name);
    return slot && LOAD_RELAXED(slot->writer.epoch) != 0;
}

bool profd_collector_push_text(uint64_t key, const char *category, const char *name)
{
    struct slot *slot = prepare_push(key);
    if (slot)
        emit_begin_text(slot, cut(category), cut(name));
    return slot && LOAD_RELAXED(slot->writer.epoch) != 0;
}

void profd_collector_mark(const char *category, const char *name)
{
    struct slot *slot = lifecycle_slot(1);
    if (slot && ring_writer_sync(slot))
        ring_writer_point(slot, &(struct record_parts){RECORD_POINT + PROFD__POINT_KIND__INSTANT,
                                                       NAME_IS_TEXT, 0, cut(category), cut(name)});
}

/* ---- Ending ---- */

static inline void end_innermost(struct slot *slot)
{
    struct ranges *ranges = slot->writer.ranges;
    const struct range *range = &ranges->at_depth[slot->writer.depth - 1];
    if (UNLIKELY(range->held_since != 0))
        profd_arg_int("overrun_ns", monotonic_now() - range->held_since);
    ranges->count -= range->key != 0;
    emit_end(slot);
}

/* A range only ever moves down the stack, and so does its text, so no later one is overwritten. */
static NOINLINE void continue_range(struct slot *slot, uint32_t old_depth, uint64_t key)
{
    uint32_t name = slot->writer.names[old_depth];
    struct stack_text_copy copy;
    claim_next_depth(&slot->writer, key);
    if ((name & NAME_IS_TEXT) && stack_text_read(&slot->writer_text, name, &copy))
        emit_begin_text(slot, utf8_cut(copy.category, MAX_STRING_SIZE),
                        utf8_cut(copy.name, MAX_STRING_SIZE));
    else
        emit_begin(slot, name);
    profd_arg_int("continued", 1);
}

/* Ends everything from `bottom` up. Of that, the ranges that are not over continue. */
static NOINLINE void unwind(struct slot *slot, uint32_t bottom)
{
    struct range *at_depth = slot->writer.ranges->at_depth;
    uint32_t top = slot->writer.depth;
    while (slot->writer.depth > bottom)
        end_innermost(slot);
    at_depth[bottom] = (struct range){0};
    for (uint32_t depth = bottom + 1; depth < top; depth++) {
        struct range range = at_depth[depth];
        at_depth[depth] = (struct range){0};
        if (range.key != 0 && range.held_since == 0)
            continue_range(slot, depth, range.key);
    }
}

/* `ended` is 0 for now. False if the thread has no such range. */
static NOINLINE bool pop_out_of_order(struct slot_writer *writer, uint64_t key, int64_t ended)
{
    bool is_under_program = writer->depth > MAX_SPAN_DEPTH;
    for (uint32_t depth = MIN(writer->depth, MAX_SPAN_DEPTH); depth-- > 0;) {
        struct range *range = &writer->ranges->at_depth[depth];
        is_under_program |= range->key == 0;
        if (range->key != key || range->held_since != 0)
            continue;
        range->held_since = is_under_program && ended == 0 ? monotonic_now() : ended;
        writer->ranges->has_held |= is_under_program;
        if (!is_under_program)
            unwind((struct slot *)writer, depth);
        return true;
    }
    return false;
}

static inline bool pop(uint64_t key)
{
    struct slot_writer *writer = (struct slot_writer *)profd_thread_v1;
    struct ranges *ranges = writer->ranges;
    uint32_t top = writer->depth - 1;
    if (!ranges)
        return false;
    if (UNLIKELY(top >= MAX_SPAN_DEPTH || ranges->at_depth[top].key != key))
        return pop_out_of_order(writer, key, 0);
    ranges->at_depth[top].key = 0;
    ranges->count--;
    emit_end((struct slot *)writer);
    return true;
}

void profd_collector_pop(uint64_t key)
{
    pop(key);
}

void profd_collector_pop_anywhere(uint64_t key)
{
    if (LIKELY(pop(key)) || (void *)profd_thread_v1 == &ignored_thread_stand_in)
        return;
    ISOLATED_SECTION(section);
    names_lock();
    struct range *stray = &strays[ranges_stray_count % COUNT_OF(strays)];
    STORE_RELAXED(stray->held_since, monotonic_now());
    STORE_RELAXED(stray->key, key);
    STORE_RELEASE(ranges_stray_count, ranges_stray_count + 1);
    names_unlock();
}

/* Each pop is looked at once, and before the thread's next push, so a key may be used again. */
void ranges_take_stray_pops(struct slot_writer *writer)
{
    uint32_t end = LOAD_ACQUIRE(ranges_stray_count);
    uint32_t count = MIN(end - writer->ranges->seen_strays, (uint32_t)COUNT_OF(strays));
    writer->ranges->seen_strays = end;
    for (uint32_t place = end - count; place != end && writer->ranges->count > 0; place++) {
        struct range *stray = &strays[place % COUNT_OF(strays)];
        pop_out_of_order(writer, LOAD_RELAXED(stray->key), LOAD_RELAXED(stray->held_since));
    }
}

bool profd_collector_is_innermost(uint64_t key)
{
    const struct slot_writer *writer = (const struct slot_writer *)profd_thread_v1;
    uint32_t top = writer->depth - 1;
    return writer->ranges && top < MAX_SPAN_DEPTH && writer->ranges->at_depth[top].key == key;
}

void profd_collector_lose_args(uint64_t count)
{
    struct slot *slot = lifecycle_slot(0);
    while (slot && count-- > 0)
        count_loss(slot, PROFD__LOSS_REASON__ARGUMENTS);
}

void profd_collector_bad_value(void)
{
    struct slot *slot = lifecycle_slot(0);
    if (slot)
        count_loss(slot, PROFD__LOSS_REASON__BAD_VALUE);
}

void profd_collector_stray_end(void)
{
    struct slot *slot = lifecycle_slot(0);
    if (slot)
        count_loss(slot, PROFD__LOSS_REASON__UNMATCHED_END);
}

/* The lowest of the ranges that only the program's span at `depth` holds, or else that span. */
static uint32_t lowest_released(const struct range *at_depth, uint32_t depth)
{
    uint32_t lowest = depth;
    while (depth-- > 0 && at_depth[depth].key != 0) {
        if (at_depth[depth].held_since != 0)
            lowest = depth;
    }
    return lowest;
}

/* Spans past the limit have no entries, and all are the program's. */
static void end_too_deep_span(struct slot *slot)
{
    emit_end(slot);
    if (slot->writer.depth > MAX_SPAN_DEPTH)
        return;
    uint32_t bottom = lowest_released(slot->writer.ranges->at_depth, MAX_SPAN_DEPTH);
    if (bottom < MAX_SPAN_DEPTH)
        unwind(slot, bottom);
}

void ranges_end_program_span(struct slot *slot)
{
    const struct range *at_depth = slot->writer.ranges->at_depth;
    if (slot->writer.depth > MAX_SPAN_DEPTH) {
        end_too_deep_span(slot);
    } else if (ranges_program_depth(&slot->writer) == 0) {
        count_loss(slot, PROFD__LOSS_REASON__UNMATCHED_END);
    } else {
        uint32_t depth = slot->writer.depth - 1;
        while (at_depth[depth].key != 0)
            depth--;
        uint32_t bottom = lowest_released(at_depth, depth);
        if (LIKELY(bottom == slot->writer.depth - 1))
            emit_end(slot);
        else
            unwind(slot, bottom);
    }
}
