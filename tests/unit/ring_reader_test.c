/* The ring reader on rings that are written by hand, with ticks that equal nanoseconds. */
#include "proto/shm/ring_cursor.h"
#include "proto/shm/ring_reader.h"
#include "proto/wire/batch_check.h"

#include <criterion/criterion.h>
#include <sys/mman.h>

static struct region_header header = {.slot_size = MIB, .epoch = 1};
static struct slot *slots[2];
static struct ring_reader reader = {
    .header = &header, .slots = slots, .slot_count = 2, .names = ""};

static void put(size_t slot, uint64_t word)
{
    slots[slot]->ring[slots[slot]->writer.head++] = word;
}

static void begin(size_t slot, uint64_t ticks)
{
    put(slot, record_stamp(RECORD_BEGIN, ticks));
    put(slot, NAME_OVERFLOW);
}

static void set_up(void)
{
    reader.builder = batch_builder_new();
    for (size_t index = 0; index < 2; index++) {
        slots[index] = mmap(NULL, header.slot_size, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        slots[index]->identity.serial = index + 1;
        slots[index]->writer.synced_epoch = 1;
        const uint64_t introduction[RECORD_WORDS + sizeof(struct thread_identity) / 8] = {
            RECORD_THREAD, 1, 0, sizeof(struct thread_identity), index + 1};
        for (size_t word = 0; word < COUNT_OF(introduction); word++)
            put(index, introduction[word]);
    }
}

TestSuite(ring_reader, .init = set_up);

static struct drained drain(int64_t now)
{
    struct drained drained = ring_reader_drain(&reader, (struct anchor){(uint64_t)now, now});
    cr_assert_null(batch_check(drained.batch, MAX_MONOTONIC_TIME));
    return drained;
}

Test(ring_reader, a_span_is_carried_open_until_its_end_is_before_the_cut)
{
    begin(0, 100);
    begin(0, 110);
    put(0, record_stamp(RECORD_END, 130));
    put(0, record_stamp(RECORD_END, 300));
    const Profd__Thread *thread = drain(200).batch->threads[0];
    cr_assert(thread->n_span_start == 2 && thread->span_duration[1] == 20);
    cr_assert_eq(thread->span_flags.data[0], PROFD__SPAN_FLAG__OPEN);
    ring_reader_publish(&reader, 0);
    thread = drain(400).batch->threads[0];
    cr_assert(thread->n_span_start == 1 && thread->span_start[0] == 100);
    cr_assert(thread->span_duration[0] == 200 && thread->earlier_child_time[0] == 20);
}

Test(ring_reader, a_batch_that_was_not_published_is_read_again)
{
    begin(0, 100);
    put(0, record_stamp(RECORD_END, 150));
    drain(200);
    cr_assert_eq(slots[0]->tail, 0);
    cr_assert_eq(drain(200).batch->threads[0]->span_duration[0], 50);
    ring_reader_publish(&reader, 0);
    cr_assert_eq(slots[0]->tail, slots[0]->writer.head);
    cr_assert_not(drain(300).has_news);
}

Test(ring_reader, a_backlog_is_cut_through_all_threads_at_one_time)
{
    for (uint64_t index = 0; index < 60000; index++) {
        begin(index % 2, 100 + index * 10);
        put(index % 2, record_stamp(RECORD_END, 105 + index * 10));
    }
    struct drained first = drain(1000000);
    cr_assert_not(first.reaches_now);
    size_t spans = first.batch->threads[0]->n_span_start + first.batch->threads[1]->n_span_start;
    cr_assert_eq(spans, (first.batch->until - 100 + 9) / 10);
    ring_reader_publish(&reader, 0);
    struct drained second = drain(1000000);
    cr_assert(second.reaches_now);
    cr_assert_geq(spans + second.batch->threads[0]->n_span_start +
                      second.batch->threads[1]->n_span_start,
                  60000);
}

static void put_any_point(unsigned kind, uint64_t ticks)
{
    struct record record = {record_stamp(RECORD_ANY_POINT, ticks), 7, .point_kind = (uint8_t)kind};
    memcpy(slots[0]->ring + slots[0]->writer.head, &record, sizeof record);
    slots[0]->writer.head += RECORD_WORDS;
}

Test(ring_reader, a_point_needs_no_record_number_and_an_unknown_kind_is_damage)
{
    put_any_point(PROFD__POINT_KIND__FLOW_IN, 100);
    put_any_point(POINT_KIND_COUNT, 110);
    const Profd__Batch *batch = drain(200).batch;
    const Profd__Thread *thread = batch->threads[0];
    cr_assert(thread->n_point_time == 1 && thread->point_id[0] == 7);
    cr_assert_eq(thread->point_kind.data[0], PROFD__POINT_KIND__FLOW_IN);
    cr_assert(batch->n_losses == 1 && batch->losses[0]->reason == PROFD__LOSS_REASON__DAMAGED);
}

Test(ring_reader, scribbling_is_reported_as_damage_and_gives_sound_batches)
{
    size_t damaged = 0;
    unsigned seed = 1;
    for (int64_t now = 1000; slots[0]->writer.head < 48000; now += 1000) {
        for (int count = rand_r(&seed) % 40; count > 0; count--)
            put(0, rand_r(&seed) % 3 ? (uint64_t)rand_r(&seed) % 22
                                     : (uint64_t)rand_r(&seed) << rand_r(&seed) % 33);
        struct drained drained = drain(now);
        damaged += drained.batch->n_losses > 0 &&
                   drained.batch->losses[0]->reason == PROFD__LOSS_REASON__DAMAGED;
        ring_reader_publish(&reader, 0);
    }
    cr_assert_gt(damaged, 0);
}
