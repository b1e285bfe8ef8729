/* The least that a span can cost: two clock reads, each stored in a ring. */
#include "proto/ticks.h"

enum {
    RING_WORDS = 1 << 17
};

static volatile uint64_t ring[RING_WORDS];
static uint32_t head;

#define STORE(value) (ring[head++ % RING_WORDS] = (uint64_t)(value))
#define SPAN_BEGIN(number) (STORE(ticks_read(true)), STORE(number))
#define SPAN_BEGIN_WITH(number, integer) (SPAN_BEGIN(number), STORE(integer))
#define SPAN_END() STORE(ticks_read(true))
#include "tests/bench/work.h"

int main(int count, char **arguments)
{
    return do_work(count, arguments);
}
