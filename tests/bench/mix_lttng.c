#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "tests/bench/lttng_events.h"

#include "tests/bench/mix.h"

static void emit_span(const struct operation *operation, long sequence)
{
    if (operation->shape)
        lttng_ust_tracepoint(bench, begin_with_shape, operation->name, sequence, operation->shape);
    else
        lttng_ust_tracepoint(bench, begin, operation->name);
    run_inside(operation);
    lttng_ust_tracepoint(bench, end);
}

static void emit_kernel(int name, long duration)
{
    lttng_ust_tracepoint(bench, begin_with, NAMES + name, duration);
    lttng_ust_tracepoint(bench, end);
}

static void emit_step(long number)
{
    lttng_ust_tracepoint(bench, step, number);
}

int main(int count, char **arguments)
{
    return do_mix(count, arguments);
}
