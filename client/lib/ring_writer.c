#include "client/lib/ring_writer.h"

#include "client/lib/ranges.h"
#include "client/lib/sender.h"
#include "client/lib/settings.h"
#include "client/lib/shared_memory.h"
#include "proto/profd.pb-c.h"
#include "proto/shm/stack_text.h"

#include <sys/prctl.h>

/* A begin is the largest record that the fast path writes without measuring. */
enum {
    BEGIN_WORDS = 2
};

/* Each waking costs the thread microseconds. So it first sleeps for nearly as long as the last wait
 * took, which depends on how many threads share the sender and on whether the daemon is behind. */
#define SHORTEST_SLEEP (500 * MICROSECOND)
#define LONGEST_SLEEP (8 * MILLISECOND)

/* Records written and not yet published: the reader gets all of one call's records at once. */
struct writing {
    struct slot *slot;
    uint32_t head;
};

static uint32_t used_words(uint32_t head, uint32_t tail)
{
    return head - tail + (head < tail ? shared_memory.ring_words : 0);
}

static void count_loss(struct slot *slot, Profd__LossReason reason, uint64_t events,
                       uint64_t first_ticks)
{
    if (events > 0)
        shared_memory_count_loss(&slot->losses[reason], events, first_ticks);
}

/* The ring's last word is only ever a wrap, so the head never reaches the ring's size. */
static uint64_t *try_take(struct writing *writing, uint32_t words, uint32_t reserve)
{
    uint32_t size = shared_memory.ring_words;
    uint32_t skipped = writing->head + words >= size ? size - writing->head : 0;
    uint32_t used = used_words(writing->head, LOAD_ACQUIRE(writing->slot->tail));
    if (used + skipped + words + reserve >= size)
        return NULL;
    if (skipped > 0) {
        writing->slot->ring[writing->head] = RECORD_WRAP;
        writing->head = 0;
    }
    uint64_t *place = writing->slot->ring + writing->head;
    writing->head += words;
    if (!place)
        __builtin_unreachable();
    return place;
}

static bool may_wait(const struct slot *slot)
{
    /* Arguments that wait for an event are not read until it comes, so they free no room. */
    return settings.block && sender_is_draining() && LOAD_RELAXED(slot->writer.epoch) != 0 &&
           slot->writer.next_args == 0;
}

static uint64_t *take(struct writing *writing, uint32_t words)
{
    /* With PROFD_BLOCK, such arguments need their room before the first of them is written. */
    uint32_t reserve = RING_RESERVE;
    if (settings.block && may_wait(writing->slot))
        reserve += shared_memory.ring_words / 4;
    static int64_t usual_wait;
    uint64_t *place = NULL;
    for (int64_t waited = 0;
         !(place = try_take(writing, words, reserve)) && may_wait(writing->slot);) {
        int64_t nap = waited > 0 ? waited : LOAD_RELAXED(usual_wait) * 3 / 4;
        nap = CLAMP(nap, SHORTEST_SLEEP, LONGEST_SLEEP);
        waited += nap;
        STORE_RELAXED(usual_wait, MIN(waited, LONGEST_SLEEP));
        ISOLATED_SECTION(section);
        STORE_RELEASE(writing->slot->writer.head, writing->head);
        sender_wake();
        sleep_for(nap);
    }
    return place ? place : try_take(writing, words, RING_RESERVE);
}

/* The sender changes the epoch and then clears the limit. Whichever of the two stores to the limit
 * comes last, the thread does not stay on the fast path in a stale epoch. */
static void set_limit(struct slot_writer *writer, uint32_t limit)
{
    if (limit == LOAD_RELAXED(writer->limit))
        return;
    __atomic_store_n(&writer->limit, limit, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&writer->epoch, __ATOMIC_SEQ_CST) != writer->synced_epoch)
        STORE_RELAXED(writer->limit, 0);
}

static uint32_t fast_limit(const struct writing *writing, uint32_t used)
{
    const struct slot_writer *writer = &writing->slot->writer;
    /* The call that is being finished may yet push a span. */
    uint32_t depth = writer->depth + 1;
    if (!writer->is_introduced || writer->unannounced > 0 || writer->args_go_to_next ||
        writer->depth >= MAX_SPAN_DEPTH || !ticks_are_fast(writer->use_tsc))
        return 0;
    uint32_t size = shared_memory.ring_words;
    uint32_t kept = RING_RESERVE + BEGIN_WORDS + (settings.block ? size / 4 : 0);
    uint32_t stretch = MIN(size - MIN(used + kept, size), (MAX_SPAN_DEPTH - depth) * BEGIN_WORDS);
    return MIN(writing->head + stretch, size - BEGIN_WORDS);
}

static void publish(const struct writing *writing)
{
    struct slot_writer *writer = &writing->slot->writer;
    uint32_t used = used_words(writing->head, LOAD_ACQUIRE(writing->slot->tail));
    if (writer->ranges)
        writer->ranges->limit = fast_limit(writing, used);
    else
        set_limit(writer, fast_limit(writing, used));
    STORE_RELEASE(writer->head, writing->head);
    if (used > shared_memory.ring_words / 4)
        sender_wake();
}

static struct cut_text whole(const void *data, size_t size)
{
    return (struct cut_text){{data, size}, size};
}

static bool write_parts(struct writing *writing, const struct record_parts *parts, uint64_t ticks)
{
    uint64_t *place = take(writing, record_parts_words(parts));
    if (place)
        record_parts_write(place, parts, ticks);
    return place != NULL;
}

static bool introduce(struct writing *writing)
{
    struct slot *slot = writing->slot;
    struct thread_identity identity = {
        slot->identity.serial,
        slot->identity.start,
        slot->identity.tid,
        {LOAD_RELAXED(slot->identity.name[0]), LOAD_RELAXED(slot->identity.name[1])},
        LOAD_ACQUIRE(slot->identity.given_name),
    };
    struct record_parts parts = {.kind = RECORD_THREAD,
                                 .first = slot->writer.synced_epoch,
                                 .first_text = whole(&identity, sizeof identity)};
    return write_parts(writing, &parts, 0);
}

static uint32_t stack_size(const struct slot_writer *writer)
{
    return MIN(writer->depth, MAX_SPAN_DEPTH);
}

static bool announce(struct writing *writing, uint32_t depth)
{
    struct slot *slot = writing->slot;
    const struct late_span *late = &slot->late[depth];
    struct record_parts parts = {.kind = late->ticks ? RECORD_LATE_BEGIN : RECORD_EARLY_BEGIN,
                                 .first = slot->writer.names[depth]};
    struct stack_text_copy copy;
    if ((parts.first & NAME_IS_TEXT) &&
        stack_text_read(&slot->writer_text, (uint32_t)parts.first, &copy)) {
        parts.first_text = whole(copy.category.data, copy.category.size);
        parts.second_text = whole(copy.name.data, copy.name.size);
    }
    if (!write_parts(writing, &parts, late->ticks))
        return false;
    count_loss(slot, PROFD__LOSS_REASON__ARGUMENTS, late->lost_args, late->ticks);
    return true;
}

/* True once the ring knows the thread and all its open spans. */
static bool catch_up(struct writing *writing)
{
    struct slot_writer *writer = &writing->slot->writer;
    if (!writer->is_introduced)
        writer->is_introduced = introduce(writing);
    while (writer->is_introduced && writer->unannounced > 0 &&
           announce(writing, stack_size(writer) - writer->unannounced))
        STORE_RELEASE(writer->unannounced, writer->unannounced - 1);
    return writer->is_introduced && writer->unannounced == 0;
}

bool ring_writer_sync(struct slot *slot)
{
    struct slot_writer *writer = &slot->writer;
    uint32_t epoch = LOAD_ACQUIRE(writer->epoch);
    if (epoch == 0 || epoch == writer->synced_epoch)
        return epoch != 0;
    for (uint32_t depth = 0; depth < stack_size(writer); depth++) {
        STORE_RELAXED(slot->late[depth].ticks, 0);
        slot->late[depth].lost_args = 0;
    }
    STORE_RELAXED(writer->limit, 0);
    writer->is_introduced = false;
    writer->args_go_to_next = false;
    writer->next_args = 0;
    writer->lost_next_args = 0;
    STORE_RELEASE(writer->unannounced, stack_size(writer));
    STORE_RELEASE(writer->synced_epoch, epoch);
    return true;
}

/* Settles the arguments that waited for an event. Returns how many the event goes without. */
static uint32_t settle_next_args(struct writing *writing, bool was_written)
{
    struct slot_writer *writer = &writing->slot->writer;
    uint32_t lost = writer->lost_next_args + (was_written ? 0 : writer->next_args);
    if (!was_written && writer->next_args > 0) {
        uint64_t *place = try_take(writing, 1, 0);
        if (place)
            *place = RECORD_CANCEL_ARGS;
    }
    writer->args_go_to_next = false;
    writer->next_args = 0;
    writer->lost_next_args = 0;
    return lost;
}

static void finish_event(struct writing *writing, bool was_written)
{
    uint32_t lost_args = settle_next_args(writing, was_written);
    if (was_written)
        count_loss(writing->slot, PROFD__LOSS_REASON__ARGUMENTS, lost_args, 0);
    publish(writing);
}

static bool write_begin(struct writing *writing, const struct record_parts *begin)
{
    bool is_plain = begin->kind == RECORD_BEGIN;
    uint64_t *place = take(writing, is_plain ? BEGIN_WORDS : record_parts_words(begin));
    if (!place)
        return false;
    uint64_t ticks = ticks_read(writing->slot->writer.use_tsc);
    if (is_plain) {
        place[0] = record_stamp(RECORD_BEGIN, ticks);
        place[1] = begin->first;
    } else {
        record_parts_write(place, begin, ticks);
    }
    return true;
}

void ring_writer_begin(struct slot *slot, const struct record_parts *begin)
{
    struct slot_writer *writer = &slot->writer;
    struct writing writing = {slot, writer->head};
    bool is_caught_up = catch_up(&writing);
    if (writer->depth >= MAX_SPAN_DEPTH) {
        count_loss(slot, PROFD__LOSS_REASON__TOO_DEEP, 1, 0);
        finish_event(&writing, false);
    } else if (is_caught_up && write_begin(&writing, begin)) {
        finish_event(&writing, true);
    } else {
        STORE_RELAXED(slot->late[writer->depth].ticks, ticks_read(writer->use_tsc));
        slot->late[writer->depth].lost_args = settle_next_args(&writing, false);
        STORE_RELEASE(writer->unannounced, writer->unannounced + 1);
        publish(&writing);
    }
}

void ring_writer_end(struct slot *slot)
{
    struct slot_writer *writer = &slot->writer;
    struct writing writing = {slot, writer->head};
    bool is_caught_up = catch_up(&writing);
    uint64_t *place = NULL;
    if (writer->depth == 0) {
        count_loss(slot, PROFD__LOSS_REASON__UNMATCHED_END, 1, 0);
    } else if (writer->depth <= MAX_SPAN_DEPTH && is_caught_up) {
        place = try_take(&writing, 1, 0);
    } else if (writer->depth <= MAX_SPAN_DEPTH) {
        count_loss(slot, PROFD__LOSS_REASON__RING_FULL, 1, slot->late[writer->depth - 1].ticks);
        STORE_RELEASE(writer->unannounced, writer->unannounced - 1);
    }
    if (place)
        *place = record_stamp(RECORD_END, ticks_read(writer->use_tsc));
    finish_event(&writing, place != NULL);
}

void ring_writer_point(struct slot *slot, const struct record_parts *point)
{
    struct writing writing = {slot, slot->writer.head};
    uint64_t *place = catch_up(&writing) ? take(&writing, record_parts_words(point)) : NULL;
    if (place)
        record_parts_write(place, point, ticks_read_ordered(slot->writer.use_tsc));
    else
        count_loss(slot, PROFD__LOSS_REASON__RING_FULL, 1, 0);
    finish_event(&writing, place != NULL);
}

void ring_writer_arg(struct slot *slot, struct record_parts *arg)
{
    struct slot_writer *writer = &slot->writer;
    struct writing writing = {slot, writer->head};
    bool is_caught_up = catch_up(&writing);
    if (writer->args_go_to_next) {
        arg->kind = RECORD_NEXT_ARG;
        if (is_caught_up && writer->next_args < MAX_EVENT_ARGS && write_parts(&writing, arg, 0))
            writer->next_args++;
        else
            writer->lost_next_args++;
    } else if (writer->depth > MAX_SPAN_DEPTH) {
        /* It goes with its span, which is counted. */
    } else if (writer->depth > 0 && !is_caught_up) {
        slot->late[writer->depth - 1].lost_args++;
    } else if (writer->depth == 0 || !write_parts(&writing, arg, 0)) {
        count_loss(slot, PROFD__LOSS_REASON__ARGUMENTS, 1, 0);
    }
    publish(&writing);
}

void ring_writer_arg_next(struct slot *slot)
{
    slot->writer.args_go_to_next = true;
    STORE_RELAXED(slot->writer.limit, 0);
}

void ring_writer_end_thread(struct slot *slot)
{
    struct slot_writer *writer = &slot->writer;
    struct writing writing = {slot, writer->head};
    count_loss(slot, PROFD__LOSS_REASON__ARGUMENTS, settle_next_args(&writing, false), 0);
    catch_up(&writing);
    count_loss(slot, PROFD__LOSS_REASON__RING_FULL, writer->unannounced, 0);
    STORE_RELEASE(writer->unannounced, 0);

    uint64_t name[2] = {0};
    prctl(PR_GET_NAME, name);
    struct record_parts parts = {.kind = RECORD_THREAD_END,
                                 .first = LOAD_ACQUIRE(slot->identity.given_name),
                                 .first_text = whole(name, sizeof name)};
    uint64_t *place =
        writer->is_introduced ? try_take(&writing, record_parts_words(&parts), 0) : NULL;
    if (place)
        record_parts_write(place, &parts, ticks_read(writer->use_tsc));
    publish(&writing);
}

bool ring_writer_shared(struct slot *slot, const struct record_parts *parts, bool is_needed)
{
    struct writing writing = {slot, slot->writer.head};
    uint32_t words = record_parts_words(parts);
    uint64_t *place =
        is_needed ? take(&writing, words) : try_take(&writing, words, shared_memory.ring_words / 2);
    if (place)
        record_parts_write(place, parts, ticks_read_ordered(slot->writer.use_tsc));
    publish(&writing);
    return place != NULL;
}
