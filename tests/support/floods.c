#include "tests/support/floods.h"

int flood_rate;
static int64_t serial;

static const char *made_up(const char *stem)
{
    static char name[64];
    snprintf(name, sizeof name, "%s %" PRIx64 " %" PRId64, stem, simulation_random(INT32_MAX),
             ++serial);
    return name;
}

void flood_spans(void)
{
    for (int count = 0; count < flood_rate; count++)
        emit_argument(emit_span("work", 100 + simulation_random(10000)),
                      simulation_random(INT64_MAX));
}

void flood_names(void)
{
    for (int count = 0; count < flood_rate; count++)
        emit_span(made_up("request"), 1000);
}

void one_span(void)
{
    emit_span("work", 1000);
}

void flood_threads(void)
{
    for (int count = 0; count < flood_rate; count++) {
        emit_on_thread(++serial + 1, true);
        one_span();
    }
}

void flood_counters(void)
{
    for (int count = 0; count < flood_rate; count++)
        emit_counter(made_up("queue"), count);
}

void flood_steps(void)
{
    for (int count = 0; count < flood_rate; count++) {
        emit_point(PROFD__POINT_KIND__STEP, NULL, 0, ++serial);
        emit_gap(simulation.tick / 2 / flood_rate);
    }
}

void flood_errors(void)
{
    for (int count = 0; count < flood_rate; count++) {
        emit_error(made_up("cannot serve"));
        emit_gap(simulation.tick / 2 / flood_rate);
    }
}

void flood_long_spans(void)
{
    for (int count = 0; count < flood_rate; count++) {
        emit_on_thread(2 + count, false);
        emit_argument(emit_span("wait", 101 * MILLISECOND), simulation_random(INT64_MAX));
    }
}

void flood_processes(void)
{
    for (int count = 0; count < flood_rate; count++)
        simulation_brief_process(one_span);
}
