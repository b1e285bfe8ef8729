#include "tests/bench/floor.h"

static volatile uint64_t ring[RING_WORDS];
static uint32_t head;

#include "tests/bench/work.h"

int main(int count, char **arguments)
{
    return do_work(count, arguments);
}
