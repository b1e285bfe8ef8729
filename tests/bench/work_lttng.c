#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "tests/bench/lttng_events.h"

#define SPAN_BEGIN(number) lttng_ust_tracepoint(bench, begin, number)
#define SPAN_BEGIN_WITH(number, integer) lttng_ust_tracepoint(bench, begin_with, number, integer)
#define SPAN_END() lttng_ust_tracepoint(bench, end)
#include "tests/bench/work.h"

int main(int count, char **arguments)
{
    return do_work(count, arguments);
}
