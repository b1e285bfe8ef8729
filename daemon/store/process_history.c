#include "daemon/store/process_history.h"

#include "daemon/store/streams.h"

static void take_rank(struct process_history *history, const Profd__Number *rank,
                      const Profd__Number *world_size)
{
    history->rank = rank ? rank->value : -1;
    history->world_size = world_size ? world_size->value : 0;
}

static bool is_same_place(const struct process_history *a, const struct process_history *b)
{
    return a->rank == b->rank && a->world_size == b->world_size;
}

/* A launcher's children have ranks of their own. A forked child's parent may not have emitted. */
static bool has_same_rank_as_parent(const struct list *streams, const struct stored_stream *stream)
{
    int64_t rank = stream->history.rank;
    LIST_FOR_EACH (struct stored_stream, other, streams) {
        if (other->source.pid > 0 && other->source.pid == stream->source.parent_pid)
            return rank < 0 || is_same_place(&stream->history, &other->history);
    }
    return stream->source.hello->is_forked && rank < 0;
}

void history_begin(const struct list *streams, struct stored_stream *stream)
{
    struct process_history *history = &stream->history;
    const Profd__Process *process = stream->source.hello->process;
    take_rank(history, process->rank, process->world_size);
    history->last_progress = stream->source.connected;
    history->first_rank = history->rank;
    history->came_as_worker = has_same_rank_as_parent(streams, stream);
}

bool history_is_worker(const struct list *streams, const struct stored_stream *stream)
{
    const struct process_history *history = &stream->history;
    return (history->came_as_worker && history->rank == history->first_rank) ||
           has_same_rank_as_parent(streams, stream);
}

static bool descends_from(const struct stored_stream *stream, const struct stored_stream *ancestor)
{
    for (size_t index = 1; index < stream->ancestry.count; index++) {
        if (stream->ancestry.items[index].pid == ancestor->source.pid)
            return true;
    }
    return false;
}

static bool is_of_same_job(const struct stored_stream *a, const struct stored_stream *b)
{
    const char *job = a->source.hello->process->job;
    return a->source.uid == b->source.uid && job[0] &&
           strcmp(job, b->source.hello->process->job) == 0;
}

/* Workers, launchers and servers have ranks too. Where others do the stepping, they tell of a
 * stall. */
bool history_is_meant_to_step(const struct list *streams, const struct stored_stream *stream)
{
    const struct process_history *own = &stream->history;
    LIST_FOR_EACH (struct stored_stream, other, streams) {
        const struct process_history *theirs = &other->history;
        bool is_below = descends_from(other, stream);
        if ((is_below && theirs->rank >= 0 && !is_same_place(own, theirs)) ||
            (theirs->has_made_step && (is_below || is_of_same_job(stream, other))))
            return false;
    }
    return own->rank >= 0 && !history_is_worker(streams, stream);
}

static void see_thread(struct process_history *history, const Profd__Thread *thread, int64_t offset)
{
    uint64_t start = 0;
    uint64_t last_end = 0;
    for (size_t index = 0; index < thread->n_span_start; index++) {
        start += thread->span_start[index];
        last_end = MAX(last_end, start + thread->span_duration[index]);
    }
    history->has_made_span |= thread->n_span_start > 0;
    int64_t time = -offset;
    for (size_t index = 0; index < thread->n_point_time; index++) {
        time += (int64_t)thread->point_time[index];
        Profd__PointKind kind = thread->point_kind.data[index];
        history->has_made_step |= kind == PROFD__POINT_KIND__STEP;
        if (kind == PROFD__POINT_KIND__STEP && time > history->last_error)
            history->last_error = 0;
        if (kind == PROFD__POINT_KIND__ERROR)
            history->last_error = MAX(history->last_error, time);
    }
    if (last_end > 0)
        history->last_span_end = MAX(history->last_span_end, (int64_t)last_end - offset);
    history->last_progress = MAX(history->last_progress, history->last_span_end);
}

void history_see_batch(struct stored_stream *stream, const Profd__Batch *batch)
{
    struct process_history *history = &stream->history;
    if (batch->rank)
        take_rank(history, batch->rank, batch->world_size);
    history->has_made_step |= batch->open_step != NULL;
    for (size_t index = 0; index < batch->n_threads; index++)
        see_thread(history, batch->threads[index], stream->source.hello->time_namespace_offset);
}
