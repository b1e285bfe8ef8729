/* LTTng-UST reads this file several times over. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER bench
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "tests/bench/lttng_events.h"

#if !defined(BENCH_LTTNG_EVENTS_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define BENCH_LTTNG_EVENTS_H

#include <lttng/tracepoint.h>

/* Names are numbers, which is LTTng's cheapest way to have them. */
/* clang-format off */
LTTNG_UST_TRACEPOINT_EVENT(bench, begin, LTTNG_UST_TP_ARGS(int, name),
    LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(int, name, name)))
LTTNG_UST_TRACEPOINT_EVENT(bench, begin_with, LTTNG_UST_TP_ARGS(int, name, long, value),
    LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(int, name, name)
                        lttng_ust_field_integer(long, value, value)))
LTTNG_UST_TRACEPOINT_EVENT(bench, begin_with_shape,
    LTTNG_UST_TP_ARGS(int, name, long, value, const char *, shape),
    LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(int, name, name)
                        lttng_ust_field_integer(long, value, value)
                        lttng_ust_field_string(shape, shape)))
LTTNG_UST_TRACEPOINT_EVENT(bench, step, LTTNG_UST_TP_ARGS(long, number),
    LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(long, number, number)))
LTTNG_UST_TRACEPOINT_EVENT(bench, end, LTTNG_UST_TP_ARGS(), LTTNG_UST_TP_FIELDS())
/* clang-format on */

#endif

#include <lttng/tracepoint-event.h>
