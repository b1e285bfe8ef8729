/* Pairs the begins and ends of async spans. Those that share a name and an id nest: while a span
 * is open, its `value` is 1 more than the index of the one that it hides. */
#include "schema/writer/state.h"

enum {
    MAX_OPEN_SPANS = CHUNK_MAX_EVENTS / 2
};

static void index_span(struct writer *writer, struct async_state *async, size_t index)
{
    struct event *span = &async->open.events[index];
    size_t *latest =
        check_allocated(writer, hash_map_put(&async->latest, MAP_KEY(span->name_id, span->id)));
    if (!latest)
        return;
    span->value = (int64_t)*latest;
    *latest = index + 1;
    async->open_count++;
}

void async_reindex(struct writer *writer, struct async_state *async)
{
    hash_map_free(&async->latest);
    async->open_count = 0;
    for (size_t index = 0; index < async->open.count; index++)
        index_span(writer, async, index);
}

static void drop_ended(struct writer *writer, struct async_state *async)
{
    struct event_list kept = {0};
    for (size_t index = 0; index < async->open.count; index++) {
        const struct event *span = &async->open.events[index];
        if (span->flags & EVENT_OPEN)
            sql_check_memory(&writer->sql, event_list_copy(&kept, &async->open, span));
    }
    event_list_free(&async->open);
    async->open = kept;
    async_reindex(writer, async);
}

void async_begin(struct writer *writer, const struct point *point)
{
    int64_t name_id = batch_name_id(writer, point->name);
    struct async_state *async = &writer->work.stream->process->async;
    if (async->open_count >= MAX_OPEN_SPANS) {
        batch_note_own_loss(writer, LOSS_TOO_MANY_OPEN, point->ts);
        writer->work.stream->process->seen.last_gap_ts = point->ts;
        return;
    }
    size_t ended = async->open.count - async->open_count;
    if (ended > async->open_count && (ended > CHUNK_EVENTS || chunk_is_full(&async->open)))
        drop_ended(writer, async);
    struct event *span = check_allocated(writer, event_list_append(&async->open));
    if (!span)
        return;
    span->ts = point->ts;
    span->id = (int64_t)point->id;
    span->span_id = point->span_id;
    span->name_id = name_id;
    span->thread_id = point->thread_id;
    span->flags = EVENT_OPEN;
    batch_add_args(writer, &async->open, point->args);
    index_span(writer, async, async->open.count - 1);
    async->has_changed = true;
}

/* NULL if the session does not keep it. */
static struct event *add_finished(struct writer *writer, struct process_state *process,
                                  const struct event *begun, int64_t end_ts)
{
    int64_t dur = MAX(end_ts - begun->ts, 0);
    if (!timeline_keeps(&writer->time, begun->ts, dur))
        return NULL;
    struct event_list *list = &process->points.events[EVENT_ASYNC];
    if (chunk_is_full(list))
        chunks_write(writer, process, EVENT_ASYNC, 0, list);
    writer->buffers.waiting_bytes += sizeof *begun;
    struct event *span =
        check_allocated(writer, event_list_copy(list, &process->async.open, begun));
    if (!span)
        return NULL;
    span->dur = dur;
    span->value = 0;
    return span;
}

/* Fills in the begin that an end answers. False if there can be none. */
static bool take_begin(struct process_state *process, struct event *begun)
{
    struct async_state *async = &process->async;
    struct map_key key = MAP_KEY(begun->name_id, begun->id);
    size_t *latest = hash_map_get(&async->latest, key);
    if (!latest) {
        /* It began before the session followed the process, unless it was dropped or never was. */
        begun->ts = process->seen.first_ts;
        begun->flags = EVENT_START_UNKNOWN;
        return !process->seen.is_whole && process->seen.last_gap_ts == INT64_MIN;
    }
    struct event *open = &async->open.events[*latest - 1];
    open->flags &= ~(int64_t)EVENT_OPEN;
    *begun = *open;
    *latest = (size_t)open->value;
    if (*latest == 0)
        hash_map_remove(&async->latest, key);
    async->open_count--;
    async->has_changed = true;
    return true;
}

void async_end(struct writer *writer, const struct point *point)
{
    int64_t name_id = batch_name_id(writer, point->name);
    struct process_state *process = writer->work.stream->process;
    struct event begun = {
        .id = (int64_t)point->id, .name_id = name_id, .thread_id = point->thread_id};
    if (!take_begin(process, &begun)) {
        batch_note_own_loss(writer, LOSS_UNMATCHED_END, point->ts);
        return;
    }
    begun.ts = MIN(begun.ts, point->ts);
    struct event *span = add_finished(writer, process, &begun, point->ts);
    if (!span)
        return;
    span->other_thread_id = point->thread_id;
    span->other_span_id = point->span_id;
    batch_add_args(writer, &process->points.events[EVENT_ASYNC], point->args);
}

void async_store(struct writer *writer, struct process_state *process)
{
    struct async_state *async = &process->async;
    if (!async->has_changed)
        return;
    async->has_changed = false;
    drop_ended(writer, async);
    chunks_write_open(writer, process, EVENT_ASYNC, 0, &async->open);
}

void async_close_all(struct writer *writer, struct process_state *process, int64_t ts)
{
    struct async_state *async = &process->async;
    for (size_t index = 0; index < async->open.count; index++) {
        struct event *span = &async->open.events[index];
        if (span->flags & EVENT_OPEN) {
            add_finished(writer, process, span, ts);
            span->flags = 0;
            async->has_changed = true;
        }
    }
}
