/* Binds each flow's in to the latest out of its id. */
#include "schema/writer/state.h"

/* An in finds any of a process's last so many outs, and up to twice as many. */
enum {
    REMEMBERED_OUTS = 96 << 10
};

struct flow_out {
    int64_t ts;
    int64_t thread_id;
    int64_t span_id;
    bool has_in;
};

void flows_init(struct point_state *points)
{
    points->flow_outs = RECENT_MAP_OF(struct flow_out, REMEMBERED_OUTS);
}

void flows_out(struct writer *writer, const struct point *point)
{
    struct recent_map *outs = &writer->work.stream->process->points.flow_outs;
    if (!point->is_kept) {
        recent_map_remove(outs, MAP_KEY(point->id, 0));
        return;
    }
    struct flow_out *out = check_allocated(writer, recent_map_put(outs, MAP_KEY(point->id, 0)));
    struct event *event = points_append(writer, EVENT_FLOW, point);
    if (!out || !event)
        return;
    *out = (struct flow_out){point->ts, point->thread_id, point->span_id, false};
    event->id = (int64_t)point->id;
    event->flags = FLOW_OUT;
}

void flows_in(struct writer *writer, const struct point *point)
{
    struct event *event = point->is_kept ? points_append(writer, EVENT_FLOW, point) : NULL;
    if (!event)
        return;
    struct flow_out *out =
        recent_map_get(&writer->work.stream->process->points.flow_outs, MAP_KEY(point->id, 0));
    if (out && out->ts > point->ts)
        out = NULL;
    event->id = (int64_t)point->id;
    event->other_thread_id = point->thread_id;
    event->other_span_id = point->span_id;
    event->thread_id = out ? out->thread_id : 0;
    event->span_id = out ? out->span_id : 0;
    event->flags = FLOW_IN_WITHOUT_OUT;
    if (!out)
        return;
    event->ts = out->ts;
    event->dur = point->ts - out->ts;
    event->flags = out->has_in ? FLOW_LATER_IN : FLOW_FIRST_IN;
    out->has_in = true;
}
