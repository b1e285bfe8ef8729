/* Each thread's stack samples, on a track beside its own. */
#include "client/formats/export/timeline/stack_slices.h"
#include "client/formats/export/timeline/timeline.h"

struct charts {
    struct timeline *timeline;
    struct hash_map pools;           /* by the track that they are beside */
    struct hash_map track_of_thread; /* where its latest outermost slice is */
    struct buffer text;
};

static void charts_free(struct charts *charts)
{
    MAP_FOR_EACH (struct track_pool, pool, &charts->pools)
        track_pool_free(pool.value);
    hash_map_free(&charts->pools);
    hash_map_free(&charts->track_of_thread);
    buffer_free(&charts->text);
}

/* A sample stands for a whole period, so the stacks of short threads that share a track may
 * overlap. One must not seem to be inside another. */
static bool choose_track(struct charts *charts, const struct stack_slice *outermost,
                         struct track *track)
{
    struct timeline *timeline = charts->timeline;
    struct track thread =
        tracks_find(&timeline->tracks, outermost->process_id, outermost->thread_id);
    struct track_pool *pool = hash_map_put(&charts->pools, MAP_KEY(thread.pid, thread.tid));
    struct shared_track *taken =
        pool ? track_pool_take(pool, outermost->start, outermost->end - 1) : NULL;
    if (!taken)
        return false;
    if (taken->tid == 0) {
        buffer_clear(&charts->text);
        taken->tid = tracks_add_chart(&timeline->tracks, outermost->thread_id, &charts->text);
        timeline->encoding.name_chart(timeline->encoder,
                                      (struct track){thread.pid, (int32_t)taken->tid}, thread,
                                      buffer_text(&charts->text));
    }
    *track = (struct track){thread.pid, (int32_t)taken->tid};
    return true;
}

static void begin_slice(struct timeline *timeline, struct track track,
                        const struct stack_slice *slice, struct text text)
{
    struct name name = timeline_name(FRAME_CATEGORY, text);
    timeline->encoding.begin_slice(timeline->encoder, track, &name, slice->start, slice->end);
}

/* Spans are often named as their functions, so a sum by name must not find a frame too. */
static void begin_frame(struct charts *charts, struct track track, const struct stack_slice *slice)
{
    struct timeline *timeline = charts->timeline;
    struct text file = slice->file;
    const char *slash = memrchr(file.data, '/', file.size);
    if (slash)
        file = (struct text){slash + 1, (size_t)(file.data + file.size - slash - 1)};
    buffer_clear(&charts->text);
    stack_frame_describe(&charts->text,
                         &(struct stack_frame){slice->function, file, slice->row.line});
    begin_slice(timeline, track, slice, buffer_text(&charts->text));
    if (slice->file.size > 0)
        timeline_add_text(timeline, "file", slice->file);
    if (slice->row.line > 0)
        timeline_add_integer(timeline, "line", slice->row.line);
}

static void begin_state(struct charts *charts, struct track track, const struct stack_slice *slice)
{
    struct timeline *timeline = charts->timeline;
    const struct stack_row *row = &slice->row;
    const char *state = sample_state_name((enum sample_state)row->state);
    struct text call = system_call_name(timeline->reader, row->system_call_id);
    buffer_clear(&charts->text);
    buffer_printf(&charts->text, "[%s%s%.*s]", state, call.size > 0 ? " in " : "", (int)call.size,
                  call.data);
    begin_slice(timeline, track, slice, buffer_text(&charts->text));
    timeline_add_text(timeline, "state", text_of(state));
    if (call.size > 0)
        timeline_add_text(timeline, "system_call", call);
    if (row->gil_holder != 0)
        timeline_add_integer(timeline, "gil_holder", row->gil_holder);
}

static bool write_slice(void *context, const struct stack_slice *slice)
{
    struct charts *charts = context;
    struct timeline *timeline = charts->timeline;
    if (slice->end - slice->start < timeline->selection->least_dur)
        return true;
    struct track *track = hash_map_put(&charts->track_of_thread, MAP_KEY(slice->thread_id, 0));
    if (!track || (slice->depth == 0 && !choose_track(charts, slice, track)))
        return sql_check_memory(&timeline->reader->sql, false);
    if (slice->row.state == 0)
        begin_frame(charts, *track, slice);
    else
        begin_state(charts, *track, slice);
    if (slice->depth == 0)
        timeline_add_true_thread(timeline, slice->thread_id);
    timeline_end_event(timeline);
    timeline->written[EVENT_SAMPLES]++;
    return sql_check_memory(&timeline->reader->sql, !charts->text.failed) &&
           timeline_finish_event(timeline);
}

/* HolisticTraceAnalysis would take each slice for an operator. */
static bool are_charts_wanted(const struct timeline *timeline)
{
    const struct selection *selection = timeline->selection;
    bool has_category = selection->category_count == 0;
    for (size_t index = 0; index < selection->category_count; index++)
        has_category |= strcmp(selection->categories[index], FRAME_CATEGORY) == 0;
    return has_category && !timeline->job->rank_file;
}

void timeline_write_flame_charts(struct timeline *timeline)
{
    if (!are_charts_wanted(timeline))
        return;
    CLEANUP(charts_free)
    struct charts charts = {timeline, HASH_MAP_OF(struct track_pool), HASH_MAP_OF(struct track)};
    timeline->result->stack_samples_left_out =
        stack_slices_visit(timeline->reader, &timeline->plans[EVENT_SAMPLES], write_slice, &charts);
}
