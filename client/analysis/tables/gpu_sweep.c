#include "client/analysis/tables/gpu_sweep.h"

void gpu_sweep_begin(struct gpu_sweep *sweep, struct reader *reader, int64_t process_id,
                     bool has_calls)
{
    *sweep = (struct gpu_sweep){reader};
    struct plan_filter filter = {INT64_MIN, INT64_MAX, process_id};
    plan_make(reader, &reader->selection, EVENT_GPU_WORK, &filter, &sweep->work);
    sweep->current.window = sweep->work.window;
    if (has_calls)
        plan_make(reader, &reader->selection, EVENT_GPU_CALL, &filter, &sweep->calls);
}

static void add_chunk(struct gpu_sweep *sweep, const struct chunk_ref *ref)
{
    struct plan *plan = &sweep->current;
    if (ARRAY_RESERVE(plan->chunks, plan->capacity, plan->count + 1))
        plan->chunks[plan->count++] = *ref;
    else
        sql_check_memory(&sweep->reader->sql, false);
}

static int compare_starts(const void *first, const void *second)
{
    return COMPARE(((const struct chunk_ref *)first)->first_ts,
                   ((const struct chunk_ref *)second)->first_ts);
}

bool gpu_sweep_next_gpu(struct gpu_sweep *sweep)
{
    span_walk_end(&sweep->walk);
    sweep->walk = (struct span_walk){sweep->reader, &sweep->current, .mixes_threads = true};
    sweep->current.count = 0;
    if (sweep->next_work == sweep->work.count || sweep->reader->sql.error)
        return false;
    sweep->process_id = sweep->work.chunks[sweep->next_work].process_id;
    sweep->gpu_id = GPU_LANE_GPU(sweep->work.chunks[sweep->next_work].thread_id);
    for (; sweep->next_work < sweep->work.count; sweep->next_work++) {
        const struct chunk_ref *ref = &sweep->work.chunks[sweep->next_work];
        if (ref->process_id != sweep->process_id || GPU_LANE_GPU(ref->thread_id) != sweep->gpu_id)
            break;
        if (!GPU_LANE_IS_SYNC(ref->thread_id))
            add_chunk(sweep, ref);
    }
    for (size_t index = 0; index < sweep->calls.count; index++) {
        if (sweep->calls.chunks[index].process_id == sweep->process_id)
            add_chunk(sweep, &sweep->calls.chunks[index]);
    }
    if (sweep->current.count > 1)
        qsort(sweep->current.chunks, sweep->current.count, sizeof(struct chunk_ref),
              compare_starts);
    return true;
}

const struct event *gpu_sweep_next(struct gpu_sweep *sweep)
{
    if (!sweep->walk.reader)
        return NULL;
    return span_walk_next(&sweep->walk);
}

void gpu_sweep_end(struct gpu_sweep *sweep)
{
    span_walk_end(&sweep->walk);
    plan_free(&sweep->work);
    plan_free(&sweep->calls);
    plan_free(&sweep->current);
}
