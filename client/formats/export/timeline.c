/* A trace as a whole: its snapshot, the order of its parts, and the markers that they share. */
#include "client/formats/export/timeline.h"

#include "client/profctl/cli/messages.h"
#include "common/clock.h"
#include "schema/session/counter_openings.h"
#include "schema/session/gaps.h"

bool timeline_finish_event_slowly(struct timeline *timeline)
{
    output_write_pending(timeline->output);
    progress_show("exporting", (uint64_t)timeline->result->events, timeline->planned_events);
    return timeline->output->error == 0;
}

void timeline_add_markers(struct timeline *timeline, int64_t ts, int64_t dur, int64_t flags)
{
    if (ts < timeline->from || ts + dur > timeline->to) {
        timeline_add_mark(timeline, "clipped");
        timeline_add(timeline, "true_ts", (struct value){.type = VALUE_TIME, .integer = ts});
        timeline_add(timeline, "true_dur", (struct value){.type = VALUE_DURATION, .integer = dur});
    }
    if (flags & EVENT_OPEN)
        timeline_add_mark(timeline, "open");
    if (flags & EVENT_START_UNKNOWN)
        timeline_add_mark(timeline, "start_unknown");
    if (flags & EVENT_ERROR)
        timeline_add_mark(timeline, "error");
}

/* As text: the stored JSON has integers that a viewer would round, and keys that could clash. */
void timeline_add_stored_args(struct timeline *timeline, struct text args)
{
    if (args.size > strlen("{}"))
        timeline_add_text(timeline, "args", args);
}

void timeline_add_true_thread(struct timeline *timeline, int64_t thread_id)
{
    if (!tracks_may_be_shared(&timeline->tracks))
        return;
    const struct thread_label *label = tracks_true_thread(&timeline->tracks, thread_id);
    if (!label)
        return;
    timeline_add_integer(timeline, "true_tid", label->tid);
    timeline_add_text(timeline, "true_thread", buffer_text(&label->name));
}

static void take_snapshot(struct timeline *timeline)
{
    static const enum event_kind kinds[] = {EVENT_SPAN,     EVENT_INSTANT, EVENT_COUNTER,
                                            EVENT_ASYNC,    EVENT_FLOW,    EVENT_BIRTH,
                                            EVENT_GPU_WORK, EVENT_GPU_CALL};
    SQL_ROWS pin = reader_pin(timeline->reader);
    for (size_t index = 0; index < COUNT_OF(kinds); index++) {
        struct plan *plan = &timeline->plans[kinds[index]];
        plan_make(timeline->reader, &timeline->reader->selection, kinds[index], &PLAN_EVERYTHING,
                  plan);
        for (size_t chunk = 0; chunk < plan->count; chunk++)
            timeline->planned_events += (uint64_t)plan->chunks[chunk].events;
    }
    plan_absorb(timeline->reader, &timeline->plans[EVENT_SPAN], &timeline->plans[EVENT_GPU_CALL]);
    sharing_init(&timeline->tracks.sharing, timeline->reader, &timeline->plans[EVENT_SPAN]);
    counters_find_openings(timeline->reader, &timeline->reader->selection,
                           &timeline->plans[EVENT_COUNTER], &timeline->openings);
    timeline->result->gaps =
        gaps_find(timeline->reader, &timeline->reader->selection, &timeline->result->gap_count);
}

/* Whole seconds are exact even for a reader that holds them as a double. */
static int64_t find_base(struct timeline *timeline)
{
    return timeline_find_early_launches(timeline) / SECOND * SECOND;
}

static void write_parts(struct timeline *timeline, const char *session)
{
    /* A viewer can bind flows only to slices that it has already read. What is missing is known
     * only at the end. */
    static void (*const parts[])(struct timeline *) = {
        timeline_write_early_launches, timeline_write_steps,    timeline_write_spans,
        timeline_write_instants,       timeline_write_errors,   timeline_write_counters,
        timeline_write_async_spans,    timeline_write_gpu_work, timeline_write_flows,
        timeline_write_births,         timeline_write_gaps,
    };
    struct sql *sql = &timeline->reader->sql;
    AUTO_BUFFER rank = {0};
    timeline_describe_rank(timeline, &rank);
    timeline->encoding.start(timeline->encoder, buffer_text(&rank));
    for (size_t index = 0; index < COUNT_OF(parts) && !timeline->output->error && !sql->error;
         index++)
        parts[index](timeline);
    AUTO_BUFFER summary = {0};
    timeline_summarise(timeline, session, &summary);
    sql_check_memory(sql, !rank.failed && !summary.failed);
    timeline->encoding.finish(timeline->encoder, buffer_text(&summary));
}

static void name_track(void *context, struct track track, struct text name)
{
    struct timeline *timeline = context;
    timeline->encoding.name_track(timeline->encoder, track, name);
}

static void timeline_init(struct timeline *timeline, struct reader *reader)
{
    *timeline = (struct timeline){.reader = reader,
                                  .from = reader->selection.from,
                                  .to = reader->selection.to,
                                  .openings = HASH_MAP_OF(struct counter_opening),
                                  .written_spans = HASH_MAP_OF(uint64_t[SPAN_PAGE_WORDS]),
                                  .displaced_spans = HASH_MAP_OF(struct track),
                                  .written_calls = HASH_MAP_OF(uint64_t[SPAN_PAGE_WORDS])};
    tracks_init(&timeline->tracks, reader, name_track, timeline);
}

static void timeline_free(struct timeline *timeline)
{
    for (size_t kind = 0; kind < EVENT_KIND_END; kind++)
        plan_free(&timeline->plans[kind]);
    tracks_free(&timeline->tracks);
    hash_map_free(&timeline->openings);
    hash_map_free(&timeline->written_spans);
    hash_map_free(&timeline->displaced_spans);
    hash_map_free(&timeline->written_calls);
    free(timeline->early_launches);
    free(timeline->encoder);
}

int64_t export_find_base(struct view *view)
{
    CLEANUP(timeline_free) struct timeline timeline;
    timeline_init(&timeline, &view->session.reader);
    plan_make(&view->session.reader, &view->session.reader.selection, EVENT_GPU_WORK,
              &PLAN_EVERYTHING, &timeline.plans[EVENT_GPU_WORK]);
    return find_base(&timeline);
}

void export_timeline(struct view *view, const struct encoding *encoding,
                     const struct rank_file *rank_file, struct output *output,
                     struct export_result *result)
{
    const struct selection *selection = &view->session.reader.selection;
    CLEANUP(timeline_free) struct timeline timeline;
    timeline_init(&timeline, &view->session.reader);
    timeline.output = output;
    timeline.result = result;
    timeline.rank_file = rank_file;
    timeline.encoding = *encoding;
    timeline.encoder = calloc(1, encoding->state_size);
    if (!timeline.encoder) {
        sql_check_memory(&view->session.reader.sql, false);
        return;
    }
    take_snapshot(&timeline);
    int64_t own_base = find_base(&timeline);
    *timeline.encoder =
        (struct encoder){output, selection->from, rank_file ? rank_file->base : own_base};
    timeline.notes_spans = timeline.plans[EVENT_FLOW].count > 0 &&
                           (selection->category_count > 0 || selection->least_dur > 0);
    write_parts(&timeline, view->session.summary.name);
}
