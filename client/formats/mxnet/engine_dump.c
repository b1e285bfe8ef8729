#include "client/formats/mxnet/engine.h"

#include "client/formats/import/trace_reader.h"
#include "common/clock.h"

#include <stdio.h>
#include <sys/stat.h>

/* The engine writes each end straight after its begin. */
struct reading {
    struct engine_dump *dump;
    int64_t now;
    bool has_begin;
    struct engine_event begin;
};

void engine_dump_add(struct engine_dump *dump, struct engine_events *list,
                     struct engine_event event)
{
    event.order = list->count;
    if (!ARRAY_PUSH(list->items, list->capacity, list->count, event))
        dump->skipped++;
}

static bool has_phase(const struct trace_event *event, const char *phases)
{
    return event->phase && strchr(phases, event->phase);
}

/* Operators have a queue of their own in the engine, so one may come a dump later than the call
 * that it ran in. They could not nest then, and so get a track of their own. */
static int track_of(struct engine_dump *dump, const struct trace_event *event)
{
    char key[64];
    snprintf(key, sizeof key, "%d %.*s", has_phase(event, "BE"), (int)event->tid.size,
             event->tid.data);
    return string_table_intern(&dump->threads, text_of(key));
}

static bool describe(struct reading *reading, const struct trace_event *source,
                     struct engine_event *event)
{
    struct engine_dump *dump = reading->dump;
    int64_t time = saturating_add(source->ts, -dump->wall_offset);
    if (!(source->flags & TRACE_HAS_TS) || (source->flags & TRACE_HAS_BAD_TIME) || time <= 0 ||
        time > reading->now + MILLISECOND)
        return false;
    int thread = track_of(dump, source);
    int category = string_table_intern(&dump->strings, source->category);
    int name = string_table_intern(&dump->strings, source->name);
    *event = (struct engine_event){.start = MIN(time, reading->now),
                                   .thread = (uint32_t)thread,
                                   .category = (uint32_t)category,
                                   .name = (uint32_t)name,
                                   .kind = PROFD__POINT_KIND__INSTANT};
    return thread >= 0 && category >= 0 && name >= 0;
}

static void take_begin(struct reading *reading, struct engine_event event)
{
    reading->dump->skipped += reading->has_begin;
    reading->begin = event;
    reading->has_begin = true;
}

static void take_end(struct reading *reading, struct engine_event event)
{
    struct engine_event span = reading->begin;
    if (!reading->has_begin || span.name != event.name || span.thread != event.thread) {
        reading->dump->skipped++;
        return;
    }
    reading->has_begin = false;
    span.end = MAX(event.start, span.start);
    engine_dump_add(reading->dump, &reading->dump->spans, span);
}

static void take_counter(struct engine_dump *dump, const struct trace_event *source,
                         struct engine_event event)
{
    const struct trace_arg *arg = source->arg_count == 1 ? source->args : NULL;
    if (!arg || (arg->type != ARG_INT && arg->type != ARG_DOUBLE)) {
        dump->skipped++;
        return;
    }
    event.kind = PROFD__POINT_KIND__COUNTER;
    event.value = arg->type == ARG_INT ? double_to_bits((double)arg->value) : arg->value;
    engine_dump_add(dump, &dump->points, event);
}

/* The engine writes each operator twice: on its device, and as a task. */
static bool is_second_copy(const struct trace_event *event)
{
    return (event->phase == 'b' || event->phase == 'e') &&
           (text_equal(event->category, text_of("operator")) ||
            text_equal(event->category, text_of("Custom Operator")));
}

static bool take_event(void *context, const struct trace_event *source)
{
    struct reading *reading = context;
    if (source->phase == 'M' || is_second_copy(source))
        return true;
    struct engine_event event;
    if (!has_phase(source, "Bb(Ee)CniI") || !describe(reading, source, &event))
        reading->dump->skipped++;
    else if (has_phase(source, "Bb("))
        take_begin(reading, event);
    else if (has_phase(source, "Ee)"))
        take_end(reading, event);
    else if (source->phase == 'C')
        take_counter(reading->dump, source, event);
    else
        engine_dump_add(reading->dump, &reading->dump->points, event);
    return true;
}

/* The engine reads the wall clock. The offset follows a step of it, but not the noise of
 * measuring, which would make neighbours from two dumps overlap. */
static void measure_wall_offset(struct engine_dump *dump)
{
    int64_t offset = 0;
    int64_t narrowest = INT64_MAX;
    for (int attempt = 0; attempt < 4; attempt++) {
        int64_t before = monotonic_now();
        int64_t wall = clock_read(CLOCK_REALTIME);
        int64_t width = monotonic_now() - before;
        if (width < narrowest)
            offset = wall - before - width / 2;
        narrowest = MIN(narrowest, width);
    }
    if (llabs(offset - dump->wall_offset) > 10 * MICROSECOND)
        dump->wall_offset = offset;
}

int engine_dump_read(struct engine_dump *dump, const char *path, struct failure *failure)
{
    string_table_clear(&dump->strings);
    dump->spans.count = 0;
    dump->points.count = 0;
    dump->skipped = 0;
    struct stat status;
    if (stat(path, &status) == 0 && status.st_size == 0)
        return 0;
    measure_wall_offset(dump);
    struct reading reading = {.dump = dump, .now = monotonic_now()};
    struct trace_handler handler = {.on_event = take_event, .context = &reading};
    struct import_problems problems = {0};
    int result = trace_read(path, &handler, &problems, failure);
    dump->skipped += reading.has_begin;
    for (size_t skip = 0; skip < LOSS_REASON_COUNT; skip++)
        dump->skipped += problems.skips[skip];
    return result;
}

void engine_dump_free(struct engine_dump *dump)
{
    string_table_free(&dump->threads);
    string_table_free(&dump->strings);
    free(dump->spans.items);
    free(dump->points.items);
}
