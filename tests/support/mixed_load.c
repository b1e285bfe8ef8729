#include "tests/support/mixed_load.h"

#include "tests/support/simulation.h"

/* What one tick begins, the next ends. */
void mixed_load(void)
{
    uint64_t index = (simulation.now - SIMULATION_START) / simulation.tick;
    char name[32];
    snprintf(name, sizeof name, "name %" PRIu64, index);
    emit_point(PROFD__POINT_KIND__STEP, NULL, 0, (int64_t)index);
    emit_argument(emit_span(name, 1000), (int64_t)index);
    emit_span_around_points("send", index % 3 ? 100 : 150 * MILLISECOND);
    /* After the instant, Perfetto would bind it to that. */
    emit_point(PROFD__POINT_KIND__FLOW_OUT, NULL, index + 1, 0);
    emit_argument(emit_point(PROFD__POINT_KIND__INSTANT, "mark", 0, 0), (int64_t)index);
    emit_counter("level", (double)simulation_random(100));
    emit_point(PROFD__POINT_KIND__ASYNC_BEGIN, "request", index + 1, 0);
    emit_point(PROFD__POINT_KIND__ALLOC, "heap", 16 * (index + 1), 1 + (int64_t)index);
    if (index == 0)
        return;
    emit_on_thread(2 + index / 4, index % 4 == 3);
    emit_span_around_points("receive", 100);
    emit_point(PROFD__POINT_KIND__FLOW_IN, NULL, index, 0);
    emit_point(PROFD__POINT_KIND__ASYNC_END, "request", index, 0);
    emit_point(PROFD__POINT_KIND__FREE, "heap", 16 * index, 0);
    if (index % 5 == 0)
        emit_error("failed");
    emit_gap(100);
}
