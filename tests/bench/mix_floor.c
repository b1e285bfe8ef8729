/* A shape is stored as its address, which is less than any tool can do. */
#include "tests/bench/floor.h"
#include "tests/bench/mix.h"

static __thread volatile uint64_t ring[RING_WORDS];
static __thread uint32_t head;

static void emit_span(const struct operation *operation, long sequence)
{
    SPAN_BEGIN(operation->name);
    if (operation->shape) {
        STORE(sequence);
        STORE((uintptr_t)operation->shape);
    }
    run_inside(operation);
    SPAN_END();
}

static void emit_kernel(int name, long duration)
{
    SPAN_BEGIN_WITH(name, duration);
    SPAN_END();
}

static void emit_step(long number)
{
    SPAN_BEGIN(number);
}

int main(int count, char **arguments)
{
    return do_mix(count, arguments);
}
