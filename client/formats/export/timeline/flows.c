/* The flows of a trace: those that have both of their spans in it. */
#include "client/formats/export/timeline/timeline.h"

static struct track track_of_span(struct timeline *timeline, int64_t process_id, int64_t thread_id,
                                  int64_t span_id)
{
    const struct track *displaced = hash_map_get(&timeline->displaced_spans, MAP_KEY(span_id, 0));
    return displaced ? *displaced : tracks_find(&timeline->tracks, process_id, thread_id);
}

/* Moves a time from the span's end to just before it. False if the span has no such time. */
static bool move_into_span(struct timeline *timeline, int64_t span_id, int64_t *ts)
{
    size_t index = 0;
    CLEANUP(loaded_chunk_release)
    struct loaded_chunk *chunk = reader_load_span(timeline->reader, span_id, &index);
    const struct event *span = chunk ? &chunk->list.events[index] : NULL;
    if (!span || *ts < span->ts + span->dur)
        return true;
    *ts = span->ts + span->dur - 1;
    return *ts >= MAX(span->ts, timeline->from);
}

static bool fit_to_spans(struct timeline *timeline, const struct event *flow,
                         struct passage *passage)
{
    if (!timeline->encoding.excludes_slice_ends)
        return true;
    if (!move_into_span(timeline, flow->other_span_id, &passage->end))
        return false;
    passage->start = MIN(passage->start, passage->end);
    return move_into_span(timeline, flow->span_id, &passage->start);
}

/* Only an imported flow has a name, or ends in another process. */
static bool write_flow(struct timeline *timeline, const struct loaded_chunk *chunk,
                       const struct event *flow, int64_t other_process_id)
{
    static const struct name nameless = TIMELINE_FLOW_NAME("flow");
    struct passage passage = {.start = flow->ts, .end = flow->ts + flow->dur};
    if (!fit_to_spans(timeline, flow, &passage)) {
        timeline->result->flows_left_out++;
        return true;
    }
    passage.serial = ++timeline->written[EVENT_FLOW];
    passage.start_track =
        track_of_span(timeline, chunk->ref.process_id, flow->thread_id, flow->span_id);
    passage.end_track =
        track_of_span(timeline, other_process_id, flow->other_thread_id, flow->other_span_id);
    timeline->encoding.begin_flow(
        timeline->encoder, flow->name_id ? reader_name(timeline->reader, flow->name_id) : &nameless,
        &passage);
    timeline_add_arguments(timeline, chunk, flow);
    timeline_end_event(timeline);
    return timeline_finish_event(timeline);
}

/* The span at either end may have expired, or been thinned. */
static bool has_whole_ends(struct reader *reader, int64_t process_id, const struct event *flow)
{
    return reader_kept_at(reader, process_id, flow->ts).how == KEPT_WHOLE &&
           reader_kept_at(reader, process_id, flow->ts + flow->dur).how == KEPT_WHOLE;
}

void timeline_write_flows(struct timeline *timeline)
{
    int64_t unanswered_outs = 0;
    SCAN_OF(timeline, EVENT_FLOW);
    for (const struct event *flow; (flow = scan_next(&scan));) {
        bool has_start = overlaps_window(flow->ts, 0, timeline->from, timeline->to);
        bool has_end = overlaps_window(flow->ts + flow->dur, 0, timeline->from, timeline->to);
        unanswered_outs += has_start * ((flow->flags == FLOW_OUT) - (flow->flags == FLOW_FIRST_IN));
        if (flow->flags == FLOW_OUT || (!has_start && !has_end))
            continue;
        int64_t other_process_id =
            flow->name_id ? reader_process_of_thread(timeline->reader, flow->other_thread_id)
                          : scan.chunk->ref.process_id;
        if (!has_start || !has_end ||
            !has_whole_ends(timeline->reader, scan.chunk->ref.process_id, flow) ||
            other_process_id == 0 ||
            !selection_has_process(timeline->selection, other_process_id) ||
            !timeline_has_span(timeline, flow->span_id) ||
            !timeline_has_span(timeline, flow->other_span_id))
            timeline->result->flows_left_out++;
        else if (!write_flow(timeline, scan.chunk, flow, other_process_id))
            return;
    }
    timeline->result->flows_left_out += MAX(unanswered_outs, 0);
}
