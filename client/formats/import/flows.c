/* Flows: each step or end is an arrow from the point before it, between the spans that they are in.
 */
#include "client/formats/import/state.h"

enum {
    REMEMBERED_OUTS = 96 << 10,
    MAX_WAITING = 1024,
};

struct flow_point {
    struct imported_thread *thread;
    int64_t ts;
    int64_t span_id;
    bool has_in;
};

struct waiting_flow {
    struct import_record record;
    struct flow_point out;
};

struct recent_map flows_new_outs(void)
{
    return RECENT_MAP_OF(struct flow_point, REMEMBERED_OUTS);
}

/* A point that is in no span goes to the one that began last, as in Perfetto, and moves into it. */
static struct flow_point point_at(struct imported_thread *thread, int64_t ts)
{
    int64_t span_id = spans_innermost_id(thread, ts);
    if (span_id != 0 || thread->latest.id == 0)
        return (struct flow_point){thread, ts, span_id};
    return (struct flow_point){thread, MAX(MIN(ts, thread->latest.end - 1), thread->latest.ts),
                               thread->latest.id};
}

static struct event *append(struct import *import, const struct import_record *record,
                            const struct flow_point *point, enum flow_part part)
{
    struct event *flow = pending_chunk_append(
        import, pending_chunk_find(import, EVENT_FLOW, point->thread->process->id, 0), record);
    if (!flow)
        return NULL;
    flow->ts = point->ts;
    flow->dur = 0;
    flow->id = record->id;
    flow->flags = part;
    import->totals.events -= part == FLOW_OUT;
    mark_thread_used(point->thread, point->ts, point->ts);
    return flow;
}

/* A step need not be answered, so only a start is stored for itself. */
static void add_out(struct import *import, const struct import_record *record,
                    struct flow_point point, bool is_start)
{
    struct event *flow = is_start ? append(import, record, &point, FLOW_OUT) : NULL;
    if (flow) {
        flow->thread_id = point.thread->id;
        flow->span_id = point.span_id;
    }
    struct flow_point *out = recent_map_put(&import->trace.flow_outs, MAP_KEY(record->key, 0));
    point.has_in = !is_start;
    if (import_has_memory(import, out))
        *out = point;
}

/* Its thread is NULL if there is none. */
static struct flow_point take_out(struct import *import, const struct import_record *record)
{
    struct flow_point *known = recent_map_get(&import->trace.flow_outs, MAP_KEY(record->key, 0));
    if (!known)
        return (struct flow_point){0};
    struct flow_point out = *known;
    known->has_in = true;
    if (record->kind == RECORD_OF_FLOW_END)
        recent_map_remove(&import->trace.flow_outs, MAP_KEY(record->key, 0));
    return out;
}

static void add_in(struct import *import, const struct import_record *record,
                   const struct flow_point *out, const struct flow_point *in)
{
    enum flow_part part = !out->thread  ? FLOW_IN_WITHOUT_OUT
                          : out->has_in ? FLOW_LATER_IN
                                        : FLOW_FIRST_IN;
    struct event *flow = append(import, record, out->thread ? out : in, part);
    if (!flow)
        return;
    flow->dur = MAX(in->ts - flow->ts, 0);
    flow->thread_id = out->thread ? out->thread->id : 0;
    flow->span_id = out->span_id;
    flow->other_thread_id = in->thread->id;
    flow->other_span_id = in->span_id;
    mark_thread_used(in->thread, in->ts, in->ts);
}

static bool wait_for_next_span(struct import *import, struct imported_thread *thread,
                               const struct import_record *record, const struct flow_point *out)
{
    if (record->kind != RECORD_OF_FLOW_END || (record->flags & TRACE_BINDS_TO_ENCLOSING) ||
        (thread->latest.id != 0 && thread->latest.ts == record->ts + import->trace.shift) ||
        thread->waiting_count == MAX_WAITING || !out->thread ||
        !ARRAY_RESERVE(thread->waiting_flows, thread->waiting_capacity, thread->waiting_count + 1))
        return false;
    struct waiting_flow *waiting = &thread->waiting_flows[thread->waiting_count++];
    *waiting = (struct waiting_flow){*record, *out};
    waiting->record.arg_count = 0;
    import->problems->skips[LOSS_ARGUMENTS] += record->arg_count;
    return true;
}

void flows_add(struct import *import, struct imported_thread *thread,
               const struct import_record *record)
{
    /* GPU work carries its launch, from which an export draws these again. */
    if (record->role == ROLE_LAUNCH_ARROW && import->trace.has_gpu_work)
        return;
    struct flow_point point = point_at(thread, record->ts + import->trace.shift);
    if (record->kind != RECORD_OF_FLOW_START) {
        struct flow_point out = take_out(import, record);
        if (!wait_for_next_span(import, thread, record, &out))
            add_in(import, record, &out, &point);
    }
    if (record->kind != RECORD_OF_FLOW_END)
        add_out(import, record, point, record->kind == RECORD_OF_FLOW_START);
}

void flows_bind_to_latest(struct import *import, struct imported_thread *thread,
                          const struct import_record *record)
{
    struct flow_point point = {thread, thread->latest.ts, thread->latest.id};
    for (size_t index = 0; index < thread->waiting_count; index++) {
        const struct waiting_flow *waiting = &thread->waiting_flows[index];
        struct flow_point in =
            record ? point : point_at(thread, waiting->record.ts + import->trace.shift);
        add_in(import, &waiting->record, &waiting->out, &in);
    }
    thread->waiting_count = 0;
    if (!record)
        return;
    struct import_record bare = *record;
    bare.arg_count = 0;
    if (record->flags & TRACE_FLOWS_IN) {
        struct flow_point out = take_out(import, &bare);
        add_in(import, &bare, &out, &point);
    }
    if (record->flags & TRACE_FLOWS_OUT)
        add_out(import, &bare, point, true);
}
