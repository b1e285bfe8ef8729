/* The public calls that emit events, each with its fast path. */
#include "client/lib/emit.h"

#include "client/include/profd_python.h"
#include "client/lib/lifecycle.h"
#include "client/lib/ranges.h"
#include "client/lib/ring_writer.h"
#include "client/lib/shared_memory.h"
#include "proto/shm/stack_text.h"
#include "proto/wire/point_kinds.h"

#undef profd_begin
#undef profd_end
#undef profd_arg_int
#undef profd_arg_double

#define IS_SAME_PLACE(own, public)                                                                 \
    (offsetof(struct slot, writer.own) == offsetof(struct profd_thread, public))

_Static_assert(IS_SAME_PLACE(inline_limit, inline_limit) && IS_SAME_PLACE(depth, depth) &&
                   IS_SAME_PLACE(head, head) && IS_SAME_PLACE(limit, head_limit) &&
                   IS_SAME_PLACE(ring, ring) && IS_SAME_PLACE(names, names) &&
                   offsetof(struct slot, writer.epoch) == sizeof(struct profd_thread),
               "a slot starts with the public struct");
_Static_assert((int)PROFD_STAMP_SHIFT_ == RECORD_KIND_BITS && (int)PROFD_STAMP_END_ == RECORD_END &&
                   (int)PROFD_STAMP_BEGIN_ == RECORD_BEGIN &&
                   (int)PROFD_STAMP_NUMBER_ == RECORD_NUMBER &&
                   PROFD_NUMBER_KEY_SIZE_ == NUMBER_KEY_WORDS * sizeof(uint64_t),
               "programs write these records themselves");

static inline struct slot_writer *current_writer(void)
{
    return (struct slot_writer *)profd_thread_v1;
}

/* The limit stands for every other check: it is 0 for a stand-in, after a change of epoch and when
 * the clock is not the fast one, and it is reached before the stack can overflow. */
static inline bool has_fast_room(const struct slot_writer *writer, uint32_t extra_words)
{
    return LIKELY(writer->head + extra_words < LOAD_RELAXED(writer->limit));
}

/* The same for any thread, at a little more cost. */
static inline bool has_room(const struct slot_writer *writer, uint32_t extra_words)
{
    return has_fast_room(writer, extra_words) ||
           (ranges_have_fast_room(writer) && writer->head + extra_words < writer->ranges->limit);
}

static inline uint64_t *ring_head(struct slot_writer *writer)
{
    return ((struct slot *)writer)->ring + writer->head;
}

static struct cut_text text_or(const char *string, const char *otherwise)
{
    return utf8_cut_string(string ? string : otherwise, MAX_STRING_SIZE);
}

/* ---- Spans ---- */

static void push(struct slot *slot, profd_name_t name, const struct record_parts *begin)
{
    uint32_t depth = slot->writer.depth;
    if (depth < MAX_SPAN_DEPTH)
        STORE_RELAXED(slot->writer.names[depth], name);
    if (ring_writer_sync(slot))
        ring_writer_begin(slot, begin);
    STORE_RELEASE(slot->writer.depth, depth + (depth < UINT32_MAX));
}

static inline void write_begin(struct slot_writer *writer, profd_name_t name)
{
    uint32_t head = writer->head;
    uint32_t depth = writer->depth;
    uint64_t *place = ring_head(writer);
    place[0] = record_stamp(RECORD_BEGIN, ticks_read(true));
    place[1] = name;
    STORE_RELAXED(writer->names[depth], name);
    STORE_RELEASE(writer->depth, depth + 1);
    STORE_RELEASE(writer->head, head + 2);
}

static inline void write_end(struct slot_writer *writer)
{
    uint32_t head = writer->head;
    uint32_t depth = writer->depth;
    *ring_head(writer) = record_stamp(RECORD_END, ticks_read(true));
    STORE_RELAXED(writer->depth, depth - 1);
    STORE_RELEASE(writer->head, head + 1);
}

void emit_begin(struct slot *slot, uint32_t name)
{
    struct slot_writer *writer = &slot->writer;
    if (LOAD_ACQUIRE(writer->epoch) == 0 && writer->depth < MAX_SPAN_DEPTH) {
        STORE_RELAXED(writer->names[writer->depth], name);
        STORE_RELEASE(writer->depth, writer->depth + 1);
    } else if (ranges_have_fast_room(writer)) {
        write_begin(writer, name);
    } else {
        push(slot, name, &(struct record_parts){.kind = RECORD_BEGIN, .first = name});
    }
}

static NOINLINE void begin_slowly(profd_name_t name)
{
    struct slot_writer *writer = current_writer();
    ranges_before_begin(writer);
    struct slot *slot = writer->ranges ? (struct slot *)writer : lifecycle_slot(1);
    if (slot)
        emit_begin(slot, name);
}

void profd_begin(profd_name_t name)
{
    struct slot_writer *writer = current_writer();
    if (has_fast_room(writer, 0) || (ranges_have_fast_room(writer) && !ranges_have_strays(writer)))
        write_begin(writer, name);
    else
        begin_slowly(name);
}

void emit_end(struct slot *slot)
{
    struct slot_writer *writer = &slot->writer;
    if (writer->depth > 0 && ranges_have_fast_room(writer)) {
        write_end(writer);
        return;
    }
    if (LOAD_ACQUIRE(writer->epoch) != 0 && ring_writer_sync(slot))
        ring_writer_end(slot);
    if (writer->depth > 0)
        STORE_RELEASE(writer->depth, writer->depth - 1);
}

static NOINLINE void end_slowly(void)
{
    struct slot_writer *writer = current_writer();
    if (ranges_program_depth(writer) == 0 && lifecycle_end_inherited_span())
        return;
    if (writer->ranges) {
        ranges_end_program_span((struct slot *)writer);
        return;
    }
    struct slot *slot = lifecycle_slot(0);
    if (slot)
        emit_end(slot);
}

void profd_end(void)
{
    struct slot_writer *writer = current_writer();
    if (LIKELY(writer->depth > 0) &&
        (has_fast_room(writer, 0) || (ranges_have_fast_room(writer) && ranges_are_aside(writer))))
        write_end(writer);
    else
        end_slowly();
}

static uint32_t innermost_text_name(const struct slot_writer *writer)
{
    for (uint32_t depth = writer->depth; depth-- > 0;) {
        if (writer->names[depth] & NAME_IS_TEXT)
            return writer->names[depth];
    }
    return 0;
}

void emit_begin_text(struct slot *slot, struct cut_text category, struct cut_text name)
{
    struct record_parts begin = {RECORD_BEGIN_TEXT, NAME_IS_TEXT, 0, category, name};
    uint32_t stacked = NAME_OVERFLOW;
    if (slot->writer.depth < MAX_SPAN_DEPTH)
        stacked = stack_text_push(&slot->writer_text, innermost_text_name(&slot->writer),
                                  begin.first_text.kept, begin.second_text.kept);
    push(slot, stacked, &begin);
}

void profd_begin_text(const char *category, const char *name)
{
    ranges_before_begin(current_writer());
    struct slot *slot = lifecycle_slot(1);
    if (slot)
        emit_begin_text(slot, text_or(category, ""), text_or(name, "(null)"));
}

/* ---- Arguments ---- */

/* NULL unless the thread is recording. `events` count as lost if it should be and has no ring. */
static inline struct slot *recording_slot(unsigned events)
{
    struct slot_writer *writer = current_writer();
    if (has_room(writer, 0))
        return (struct slot *)writer;
    if (LOAD_RELAXED(writer->inline_limit) != 0)
        return NULL;
    struct slot *slot = lifecycle_slot(events);
    return slot && ring_writer_sync(slot) ? slot : NULL;
}

/* It is quicker for the sender to read than the general form. */
static inline void write_number(struct slot_writer *writer, const struct record_parts *arg)
{
    struct text key = arg->first_text.kept;
    uint64_t *place = ring_head(writer);
    uint32_t words = 2 + words_for(key.size);
    place[words - 1] = 0;
    place[0] = number_stamp(key.size, arg->first == PROFD__ARG_TYPE__DOUBLE);
    place[1] = arg->second;
    memcpy(place + 2, key.data, key.size);
    STORE_RELEASE(writer->head, writer->head + words);
}

static inline void emit_arg(const char *key, Profd__ArgType type, int64_t value, const char *string)
{
    struct slot *slot = recording_slot(0);
    if (!slot)
        return;
    struct record_parts arg = {
        .kind = RECORD_ARG, .first = type, .second = (uint64_t)value, text_or(key, "(null)")};
    if (type == PROFD__ARG_TYPE__STRING)
        arg.second_text = text_or(string, "(null)");
    struct slot_writer *writer = &slot->writer;
    uint32_t words = record_parts_words(&arg);
    if (!has_room(writer, words) || writer->depth == 0) {
        ring_writer_arg(slot, &arg);
        return;
    }
    if (type != PROFD__ARG_TYPE__STRING && arg.first_text.size <= PROFD_NUMBER_KEY_SIZE_) {
        write_number(writer, &arg);
        return;
    }
    record_parts_write(ring_head(writer), &arg, 0);
    STORE_RELEASE(writer->head, writer->head + words);
}

void profd_arg_int(const char *key, int64_t value)
{
    emit_arg(key, PROFD__ARG_TYPE__INT, value, NULL);
}

void profd_arg_double(const char *key, double value)
{
    emit_arg(key, PROFD__ARG_TYPE__DOUBLE, double_to_bits(value), NULL);
}

static NOINLINE void emit_string_slowly(const char *key, const char *value)
{
    emit_arg(key, PROFD__ARG_TYPE__STRING, 0, value);
}

/* Most operators have a shape, so a short string goes without the general form's questions. */
void profd_arg_string(const char *key, const char *value)
{
    enum {
        SHORT = 1024
    };
    struct slot_writer *writer = current_writer();
    if (UNLIKELY(!key || !value || writer->depth == 0 || !has_room(writer, 0))) {
        emit_string_slowly(key, value);
        return;
    }
    size_t key_size = strnlen(key, SHORT);
    size_t value_size = strnlen(value, SHORT);
    uint32_t words = RECORD_WORDS + words_for(key_size + value_size);
    if (UNLIKELY((key_size | value_size) >= SHORT || !has_room(writer, words))) {
        emit_string_slowly(key, value);
        return;
    }
    struct record *record = (struct record *)ring_head(writer);
    *record = (struct record){RECORD_ARG, PROFD__ARG_TYPE__STRING, 0, (uint32_t)key_size,
                              value_size & (SHORT - 1)};
    copy_short(record->text, (struct text){key, key_size});
    copy_short(record->text + key_size, (struct text){value, value_size});
    STORE_RELEASE(writer->head, writer->head + words);
}

void profd_arg_next(void)
{
    struct slot *slot = recording_slot(0);
    if (slot)
        ring_writer_arg_next(slot);
}

/* ---- Events of no length ---- */

static void emit_point(Profd__PointKind kind, uint64_t id, uint64_t value, const char *text)
{
    struct slot *slot = recording_slot(1);
    if (!slot)
        return;
    struct record_parts point = {record_kind_for_point(kind), id, value,
                                 .point_kind = (uint8_t)kind};
    if (text)
        point.first_text = text_or(text, "");
    struct slot_writer *writer = &slot->writer;
    uint32_t words = record_parts_words(&point);
    if (!has_room(writer, words)) {
        ring_writer_point(slot, &point);
        return;
    }
    record_parts_write(ring_head(writer), &point, ticks_read_ordered(writer->use_tsc));
    STORE_RELEASE(writer->head, writer->head + words);
}

/* protobuf-c does not count an enum's values, so this is where a kind without traits is caught. */
#define EMIT_POINT(kind, id, value, text)                                                          \
    do {                                                                                           \
        _Static_assert((kind) < POINT_KIND_COUNT, "each kind of point needs its traits");          \
        emit_point(kind, id, value, text);                                                         \
    } while (0)

void profd_instant(profd_name_t name)
{
    EMIT_POINT(PROFD__POINT_KIND__INSTANT, name, 0, NULL);
}

void profd_counter(profd_name_t name, double value)
{
    EMIT_POINT(PROFD__POINT_KIND__COUNTER, name, (uint64_t)double_to_bits(value), NULL);
}

void profd_async_begin(profd_name_t name, uint64_t id)
{
    EMIT_POINT(PROFD__POINT_KIND__ASYNC_BEGIN, id, name, NULL);
}

void profd_async_end(profd_name_t name, uint64_t id)
{
    EMIT_POINT(PROFD__POINT_KIND__ASYNC_END, id, name, NULL);
}

void profd_flow_out(uint64_t id)
{
    EMIT_POINT(PROFD__POINT_KIND__FLOW_OUT, id, 0, NULL);
}

void profd_flow_in(uint64_t id)
{
    EMIT_POINT(PROFD__POINT_KIND__FLOW_IN, id, 0, NULL);
}

void profd_alloc(const char *pool, const void *address, uint64_t size)
{
    if (address)
        EMIT_POINT(PROFD__POINT_KIND__ALLOC, (uintptr_t)address, size, pool ? pool : "(null)");
}

void profd_free(const char *pool, const void *address)
{
    if (address)
        EMIT_POINT(PROFD__POINT_KIND__FREE, (uintptr_t)address, 0, pool ? pool : "(null)");
}

void profd_error(const char *message)
{
    EMIT_POINT(PROFD__POINT_KIND__ERROR, 0, 0, message ? message : "(null)");
}

/* The header keeps the step for a session that starts in the middle of it. */
static void emit_step(Profd__PointKind kind, int64_t number, enum step_source source)
{
    static bool has_own_steps;
    if (source != STEP_OF_PROGRAM && LOAD_RELAXED(has_own_steps))
        return;
    if (source == STEP_OF_PROGRAM)
        STORE_RELAXED(has_own_steps, true);
    emit_point(kind, source, (uint64_t)number, NULL);
    if (!lifecycle_slot(0))
        return;
    struct step_state *step = &shared_memory.header->latest_step;
    STORE_RELAXED(step->number, number);
    STORE_RELAXED(step->start, monotonic_now());
    STORE_RELEASE(step->is_open, kind == PROFD__POINT_KIND__STEP);
}

void profd_step(int64_t number)
{
    emit_step(PROFD__POINT_KIND__STEP, number, STEP_OF_PROGRAM);
}

void profd_collector_infer_step(int64_t number)
{
    emit_step(PROFD__POINT_KIND__STEP, number, STEP_INFERRED);
}

void profd_collector_begin_step(int64_t number)
{
    emit_step(PROFD__POINT_KIND__STEP, number, STEP_OF_FRAMEWORK);
}

void profd_collector_end_step(bool is_withdrawn)
{
    emit_step(PROFD__POINT_KIND__STEP_END, is_withdrawn ? STEP_IS_WITHDRAWN : 0, STEP_OF_FRAMEWORK);
}

void profd_step_end(void)
{
    emit_step(PROFD__POINT_KIND__STEP_END, 0, STEP_OF_PROGRAM);
}
