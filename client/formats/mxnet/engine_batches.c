#include "client/formats/mxnet/engine.h"

#include <stdio.h>

/* The engine gives only a hash for each thread. No real tid is this large. */
enum {
    FIRST_TID = 5000001
};

static void start_batch(struct engine_batches *batches)
{
    static const uint32_t no_names = 0;
    batch_builder_reset(batches->builder, "", &no_names);
}

bool engine_batches_init(struct engine_batches *batches)
{
    batches->until = batches->start;
    batches->busy_until = HASH_MAP_OF(int64_t);
    batches->builder = batch_builder_new();
    if (batches->builder)
        start_batch(batches);
    return batches->builder != NULL;
}

void engine_batches_free(struct engine_batches *batches)
{
    batch_builder_free(batches->builder);
    hash_map_free(&batches->busy_until);
}

static void close_thread(struct engine_batches *batches)
{
    if (!batches->builder->thread)
        return;
    struct thread_identity identity = {
        .serial = batches->thread + 1, .tid = FIRST_TID + batches->thread, .start = batches->start};
    snprintf((char *)identity.name, sizeof identity.name, "MXNet %hu",
             (unsigned short)(batches->thread + 1));
    batch_builder_close_thread(batches->builder, &identity, 0);
    batches->depth = 0;
}

static void send_batch(struct engine_batches *batches)
{
    close_thread(batches);
    Profd__Batch *batch = batch_builder_finish(batches->builder);
    batch->until = (uint64_t)batches->until;
    batches->send(batches->context, batch);
    start_batch(batches);
}

/* Makes room for the event in a message of its thread, and gives its name there. */
static uint32_t prepare_for(struct engine_batches *batches, const struct engine_dump *dump,
                            const struct engine_event *event)
{
    if (!batch_builder_has_room(batches->builder))
        send_batch(batches);
    if (event->thread != batches->thread)
        close_thread(batches);
    if (!batches->builder->thread)
        batch_builder_open_thread(batches->builder);
    batches->thread = event->thread;
    return batch_builder_name(batches->builder, string_table_get(&dump->strings, event->category),
                              string_table_get(&dump->strings, event->name));
}

static bool find_depth(struct engine_batches *batches, const struct engine_event *span)
{
    while (batches->depth > 0 && batches->end_at_depth[batches->depth - 1] <= span->start)
        batches->depth--;
    if (batches->depth > 0)
        return batches->depth < MAX_SPAN_DEPTH &&
               span->end <= batches->end_at_depth[batches->depth - 1];
    int64_t *busy_until = hash_map_put(&batches->busy_until, MAP_KEY(span->thread, 0));
    if (!busy_until || span->start < *busy_until)
        return false;
    *busy_until = span->end;
    return true;
}

static void add_as_async(struct engine_batches *batches, struct engine_dump *dump,
                         struct engine_event span)
{
    span.value = (int64_t)++batches->last_async_id;
    span.kind = PROFD__POINT_KIND__ASYNC_BEGIN;
    engine_dump_add(dump, &dump->points, span);
    span.kind = PROFD__POINT_KIND__ASYNC_END;
    span.start = span.end;
    engine_dump_add(dump, &dump->points, span);
}

static void add_span(struct engine_batches *batches, struct engine_dump *dump,
                     const struct engine_event *span)
{
    uint32_t name = prepare_for(batches, dump, span);
    if (!find_depth(batches, span)) {
        add_as_async(batches, dump, *span);
        return;
    }
    uint32_t index = batch_builder_add_span(batches->builder, span->start, name, batches->depth, 0);
    batch_builder_end_span(batches->builder, index, span->end - span->start);
    batches->end_at_depth[batches->depth++] = span->end;
}

static void add_point(struct engine_batches *batches, const struct engine_dump *dump,
                      const struct engine_event *event)
{
    struct batch_point point = {
        .kind = event->kind, .time = event->start, .name = prepare_for(batches, dump, event)};
    if (event->kind == PROFD__POINT_KIND__COUNTER)
        point.value = event->value;
    else
        point.id = (uint64_t)event->value;
    batch_builder_add_point(batches->builder, &point);
}

static int compare_spans(const void *first, const void *second)
{
    const struct engine_event *a = first;
    const struct engine_event *b = second;
    if (a->thread != b->thread)
        return COMPARE(a->thread, b->thread);
    return a->start != b->start ? COMPARE(a->start, b->start) : COMPARE(b->end, a->end);
}

static int compare_points(const void *first, const void *second)
{
    const struct engine_event *a = first;
    const struct engine_event *b = second;
    return a->start != b->start ? COMPARE(a->start, b->start) : COMPARE(a->order, b->order);
}

void engine_batches_send(struct engine_batches *batches, struct engine_dump *dump, int64_t until)
{
    ARRAY_SORT(dump->spans.items, dump->spans.count, compare_spans);
    for (size_t index = 0; index < dump->spans.count; index++)
        add_span(batches, dump, &dump->spans.items[index]);
    ARRAY_SORT(dump->points.items, dump->points.count, compare_points);
    for (size_t index = 0; index < dump->points.count; index++)
        add_point(batches, dump, &dump->points.items[index]);
    if (dump->skipped > 0)
        batch_builder_add_loss(batches->builder, PROFD__LOSS_REASON__DAMAGED, batches->until, until,
                               (uint64_t)dump->skipped);
    /* Only the last batch moves it on: a session takes no more once that has passed its stop. */
    batches->until = until;
    send_batch(batches);
}
