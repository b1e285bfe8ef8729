/* What a process has done so far, by which its end or its silence is judged. */
#include "daemon/jobs.h"

static void take_rank(struct conduct *conduct, const Profd__Number *rank,
                      const Profd__Number *world_size)
{
    conduct->rank = rank ? rank->value : -1;
    conduct->world_size = world_size ? world_size->value : 0;
}

static bool is_same_place(const struct conduct *a, const struct conduct *b)
{
    return a->rank == b->rank && a->world_size == b->world_size;
}

/* A launcher's children have ranks of their own. A forked child's parent may not have emitted. */
static bool has_same_rank_as_parent(const struct store *store, const struct stream *stream)
{
    int64_t rank = stream->store.conduct.rank;
    size_t position = 0;
    for (struct stream *other; (other = store_next_stream(&store->streams, &position));) {
        if (other->source.pid > 0 && other->source.pid == stream->source.parent_pid)
            return rank < 0 || is_same_place(&stream->store.conduct, &other->store.conduct);
    }
    return stream->source.hello->is_forked && rank < 0;
}

void conduct_begin(struct store *store, struct stream *stream)
{
    struct conduct *conduct = &stream->store.conduct;
    const Profd__Process *process = stream->source.hello->process;
    if (conduct->has_begun)
        return;
    conduct->has_begun = true;
    take_rank(conduct, process->rank, process->world_size);
    conduct->last_progress = stream->source.connected;
    conduct->first_rank = conduct->rank;
    conduct->came_as_worker = has_same_rank_as_parent(store, stream);
}

bool conduct_is_worker(const struct store *store, const struct stream *stream)
{
    const struct conduct *conduct = &stream->store.conduct;
    return (conduct->came_as_worker && conduct->rank == conduct->first_rank) ||
           has_same_rank_as_parent(store, stream);
}

static bool descends_from(const struct stream *stream, const struct stream *ancestor)
{
    for (size_t index = 1; index < stream->ancestor_count; index++) {
        if (stream->ancestors[index].pid == ancestor->source.pid)
            return true;
    }
    return false;
}

static bool is_of_same_job(const struct stream *a, const struct stream *b)
{
    const char *job = a->source.hello->process->job;
    return a->source.uid == b->source.uid && job[0] &&
           strcmp(job, b->source.hello->process->job) == 0;
}

/* Workers, launchers and servers have ranks too. Where others do the stepping, they tell of a
 * stall. */
bool conduct_is_meant_to_step(const struct store *store, const struct stream *stream)
{
    const struct conduct *own = &stream->store.conduct;
    size_t position = 0;
    for (struct stream *other; (other = store_next_stream(&store->streams, &position));) {
        const struct conduct *theirs = &other->store.conduct;
        bool is_below = descends_from(other, stream);
        if ((is_below && theirs->rank >= 0 && !is_same_place(own, theirs)) ||
            (theirs->has_made_step && (is_below || is_of_same_job(stream, other))))
            return false;
    }
    return own->rank >= 0 && !conduct_is_worker(store, stream);
}

static void see_thread(struct conduct *conduct, const Profd__Thread *thread, int64_t offset)
{
    uint64_t start = 0;
    uint64_t last_end = 0;
    for (size_t index = 0; index < thread->n_span_start; index++) {
        start += thread->span_start[index];
        last_end = MAX(last_end, start + thread->span_duration[index]);
    }
    conduct->has_made_span |= thread->n_span_start > 0;
    int64_t time = -offset;
    for (size_t index = 0; index < thread->n_point_time; index++) {
        time += (int64_t)thread->point_time[index];
        Profd__PointKind kind = thread->point_kind.data[index];
        conduct->has_made_step |= kind == PROFD__POINT_KIND__STEP;
        if (kind == PROFD__POINT_KIND__STEP && time > conduct->last_error)
            conduct->last_error = 0;
        if (kind == PROFD__POINT_KIND__ERROR)
            conduct->last_error = MAX(conduct->last_error, time);
    }
    if (last_end > 0)
        conduct->last_span_end = MAX(conduct->last_span_end, (int64_t)last_end - offset);
    conduct->last_progress = MAX(conduct->last_progress, conduct->last_span_end);
}

void conduct_see_batch(struct stream *stream, const Profd__Batch *batch)
{
    struct conduct *conduct = &stream->store.conduct;
    if (batch->rank)
        take_rank(conduct, batch->rank, batch->world_size);
    conduct->has_made_step |= batch->open_step != NULL;
    for (size_t index = 0; index < batch->n_threads; index++)
        see_thread(conduct, batch->threads[index], stream->source.hello->time_namespace_offset);
}
