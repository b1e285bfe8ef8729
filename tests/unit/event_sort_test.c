#include "schema/codec/event.h"

#include <criterion/criterion.h>

static int64_t random_bits(unsigned *seed, unsigned bits)
{
    uint64_t value = 0;
    for (int part = 0; part < 4; part++)
        value = value << 16 ^ (uint64_t)rand_r(seed);
    return (int64_t)value >> (64 - bits);
}

/* Few bits give many ties, and 64 give both ends of the range. */
Test(event_sort, events_go_by_time_then_spans_by_id_and_ties_keep_their_order)
{
    unsigned seed = 1;
    for (unsigned round = 0; round < 128; round++) {
        enum event_kind kind = round % 2 ? EVENT_SPAN : EVENT_COUNTER;
        CLEANUP(event_list_free) struct event_list list = {0};
        int64_t count = rand_r(&seed) % 200;
        for (int64_t place = 0; place < count; place++)
            *event_list_append(&list) = (struct event){.ts = random_bits(&seed, 1 + round / 2),
                                                       .id = random_bits(&seed, 3),
                                                       .value = place};
        cr_assert(event_list_sort(&list, kind));
        cr_assert_eq(list.count, count);
        bool is_ordered = true;
        for (size_t index = 1; index < list.count; index++) {
            const struct event *a = &list.events[index - 1];
            const struct event *b = &list.events[index];
            int by_id = kind == EVENT_SPAN ? COMPARE(a->id, b->id) : 0;
            is_ordered &= a->ts != b->ts ? a->ts < b->ts : by_id ? by_id < 0 : a->value < b->value;
        }
        cr_assert(is_ordered, "round %u", round);
    }
}
