/* A trace as a whole: its snapshot, the order of its parts, and the markers that they share. */
#include "client/formats/export/timeline/timeline.h"

#include "common/clock.h"
#include "schema/session/counter_openings.h"
#include "schema/session/gaps.h"

bool timeline_write_blocks(struct timeline *timeline)
{
    output_write_blocks(timeline->output);
    notices_progress(timeline->job->notices, "exporting", (uint64_t)timeline->result->events,
                     timeline->planned_events);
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
    SQL_ROWS pin = reader_pin(timeline->reader);
    for (enum event_kind kind = EVENT_SPAN; kind < EVENT_KIND_END; kind++) {
        if (kind_traits(kind)->is_not_exported)
            continue;
        struct plan *plan = &timeline->plans[kind];
        plan_make(timeline->reader, timeline->selection, kind, &PLAN_EVERYTHING, plan);
        for (size_t chunk = 0; chunk < plan->count; chunk++)
            timeline->planned_events += (uint64_t)plan->chunks[chunk].events;
    }
    plan_absorb(timeline->reader, &timeline->plans[EVENT_SPAN], &timeline->plans[EVENT_GPU_CALL]);
    short_threads_init(&timeline->tracks.short_threads, timeline->reader, timeline->selection,
                       &timeline->plans[EVENT_SPAN]);
    counters_find_openings(timeline->reader, timeline->selection, &timeline->plans[EVENT_COUNTER],
                           &timeline->openings);
    timeline->result->gaps =
        gaps_find(timeline->reader, timeline->selection, &timeline->result->gap_count);
}

/* Whole seconds are exact even for a reader that holds them as a double. */
static int64_t find_base(struct timeline *timeline)
{
    return timeline_find_early_launches(timeline) / SECOND * SECOND;
}

static void write_parts(struct timeline *timeline)
{
    /* A viewer can bind flows only to slices that it has already read. What is missing is known
     * only at the end. */
    static void (*const parts[])(struct timeline *) = {
        timeline_write_early_launches, timeline_write_steps,        timeline_write_spans,
        timeline_write_instants,       timeline_write_errors,       timeline_write_counters,
        timeline_write_async_spans,    timeline_write_gpu_work,     timeline_write_flows,
        timeline_write_births,         timeline_write_flame_charts, timeline_write_gaps,
    };
    struct sql *sql = &timeline->reader->sql;
    AUTO_BUFFER rank = {0};
    timeline_describe_rank(timeline, &rank);
    timeline->encoding.start(timeline->encoder, buffer_text(&rank));
    for (size_t index = 0; index < COUNT_OF(parts) && !timeline->output->error && !sql->error;
         index++)
        parts[index](timeline);
    AUTO_BUFFER summary = {0};
    timeline_summarise(timeline, &summary);
    sql_check_memory(sql, !rank.failed && !summary.failed);
    timeline->encoding.finish(timeline->encoder, buffer_text(&summary));
}

static void name_track(void *context, struct track track, struct text name)
{
    struct timeline *timeline = context;
    timeline->encoding.name_track(timeline->encoder, track, name);
}

static void timeline_init(struct timeline *timeline, struct reader *reader,
                          const struct selection *selection)
{
    *timeline = (struct timeline){.reader = reader,
                                  .selection = selection,
                                  .from = selection->from,
                                  .to = selection->to,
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

int64_t timeline_find_base(struct reader *reader, const struct selection *selection)
{
    CLEANUP(timeline_free) struct timeline timeline;
    timeline_init(&timeline, reader, selection);
    plan_make(reader, selection, EVENT_GPU_WORK, &PLAN_EVERYTHING, &timeline.plans[EVENT_GPU_WORK]);
    return find_base(&timeline);
}

int timeline_write(const struct export_job *job, const struct encoding *encoding)
{
    const struct selection *selection = job->selection;
    CLEANUP(timeline_free) struct timeline timeline;
    timeline_init(&timeline, &job->session->reader, selection);
    timeline.job = job;
    timeline.output = job->output;
    timeline.result = job->result;
    timeline.encoding = *encoding;
    timeline.encoder = calloc(1, encoding->state_size);
    if (!timeline.encoder)
        return FAIL_WITH_NOTICE(job->notices, -ENOMEM, "out of memory");
    take_snapshot(&timeline);
    int64_t own_base = find_base(&timeline);
    *timeline.encoder = (struct encoder){job->output, selection->from,
                                         job->rank_file ? job->rank_file->base : own_base};
    timeline.notes_spans = timeline.plans[EVENT_FLOW].count > 0 &&
                           (selection->category_count > 0 || selection->least_dur > 0);
    write_parts(&timeline);
    return 0;
}
