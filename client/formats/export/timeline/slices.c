/* The slices of a trace: spans, and profd's own tracks for steps and gaps. */
#include "client/formats/export/timeline/timeline.h"
#include "schema/session/gaps.h"

#include <inttypes.h>
#include <stdio.h>

#define SPANS_PER_PAGE ((uint64_t)SPAN_PAGE_WORDS * 64)

/* ---- Spans ---- */

void timeline_note_id(struct timeline *timeline, struct hash_map *pages, int64_t group, int64_t id)
{
    uint64_t bit = (uint64_t)id % SPANS_PER_PAGE;
    uint64_t *page = hash_map_put(pages, MAP_KEY((uint64_t)id / SPANS_PER_PAGE, group));
    if (sql_check_memory(&timeline->reader->sql, page))
        page[bit / 64] |= (uint64_t)1 << bit % 64;
}

bool timeline_has_id(const struct hash_map *pages, int64_t group, int64_t id)
{
    uint64_t bit = (uint64_t)id % SPANS_PER_PAGE;
    const uint64_t *page = hash_map_get(pages, MAP_KEY((uint64_t)id / SPANS_PER_PAGE, group));
    return page && (page[bit / 64] >> bit % 64 & 1);
}

bool timeline_has_span(const struct timeline *timeline, int64_t span_id)
{
    return span_id != 0 &&
           (!timeline->notes_spans || timeline_has_id(&timeline->written_spans, 0, span_id));
}

static NOINLINE void note_displaced(struct timeline *timeline, int64_t span_id, struct track track)
{
    if (timeline->plans[EVENT_FLOW].count == 0)
        return;
    struct track *entry = hash_map_put(&timeline->displaced_spans, MAP_KEY(span_id, 0));
    if (sql_check_memory(&timeline->reader->sql, entry))
        *entry = track;
}

static inline bool write_span(struct timeline *timeline, struct track_group *group,
                              const struct loaded_chunk *chunk, const struct event *span)
{
    const struct slice_track *slices = timeline_begin_slice(
        timeline, group, reader_name(timeline->reader, span->name_id), span->ts, span->dur);
    if (!slices)
        return false;
    timeline_add_arguments(timeline, chunk, span);
    if (span->flags != 0 || span->ts < timeline->from || span->ts + span->dur > timeline->to)
        timeline_add_markers(timeline, span->ts, span->dur, span->flags);
    if (UNLIKELY(tracks_may_be_shared(&timeline->tracks)))
        timeline_add_true_thread(timeline, group->thread_id);
    timeline_end_event(timeline);
    if (UNLIKELY(slices != group->items))
        note_displaced(timeline, span->id, slices->track);
    if (timeline->notes_spans)
        timeline_note_id(timeline, &timeline->written_spans, 0, span->id);
    timeline->written[EVENT_SPAN]++;
    return timeline_finish_event(timeline);
}

/* Writes some of the walk's next spans, if they are plain. */
static bool write_plain_run(struct timeline *timeline, struct slice_track *slices,
                            struct span_walk *walk)
{
    struct walk_source *source = &walk->sources[walk->current];
    struct plain_spans run = {.reader = timeline->reader,
                              .list = &walk->chunk->list,
                              .next = source->next,
                              .end = walk->unrivalled_end,
                              .window = {timeline->from, timeline->to},
                              .slices = *slices};
    timeline->encoding.write_plain_spans(timeline->encoder, &run);
    timeline->written[EVENT_SPAN] += run.next - source->next;
    timeline->result->events += run.next - source->next;
    source->next = run.next;
    *slices = run.slices;
    return timeline_drain(timeline);
}

void timeline_write_spans(struct timeline *timeline)
{
    struct reader *reader = timeline->reader;
    CLEANUP(span_walk_end)
    struct span_walk walk = {.reader = reader, .plan = &timeline->plans[EVENT_SPAN]};
    CLEANUP(track_group_free) struct track_group group = {0};
    bool has_plain_spans =
        timeline->encoding.write_plain_spans && !tracks_may_be_shared(&timeline->tracks) &&
        timeline->selection->category_count == 0 && timeline->selection->least_dur == 0;
    for (const struct event *span; (span = span_walk_next(&walk));) {
        if (!reader_passes_filters(reader, timeline->selection, EVENT_SPAN, span))
            continue;
        const struct chunk_ref *ref = &walk.chunk->ref;
        if (UNLIKELY(ref->thread_id != group.thread_id || ref->process_id != group.process_id))
            track_group_reset(&group, ref->process_id, ref->thread_id,
                              ref->thread_id ? NULL : "CUPTI");
        if (UNLIKELY(ref->kind == EVENT_GPU_CALL)
                ? !timeline_write_call(timeline, &group, walk.chunk, span)
                : !write_span(timeline, &group, walk.chunk, span))
            return;
        if (has_plain_spans && ref->kind == EVENT_SPAN &&
            !write_plain_run(timeline, group.items, &walk))
            return;
    }
}

/* ---- profd's own tracks ---- */

struct step_style {
    const char *category;
    const char *prefix;
};

/* HolisticTraceAnalysis knows a step by the span that PyTorch's profiler makes for it. */
static struct step_style choose_step_style(struct timeline *timeline, const struct home *home)
{
    bool needs_spans =
        timeline->job->rank_file &&
        !SQL_INT(home->sql, 0,
                 "SELECT 1 FROM (SELECT name_id, process_id FROM main.name_stats UNION ALL SELECT"
                 " name_id, process_id FROM main.waiting_name_stats) WHERE process_id = ? AND"
                 " name_id IN (SELECT name_id FROM main.names WHERE name GLOB 'ProfilerStep#*')",
                 sql_int(home->process_id));
    return needs_spans ? (struct step_style){"user_annotation", "ProfilerStep#"}
                       : (struct step_style){"profd.step", "step "};
}

static bool write_step(struct timeline *timeline, struct track_group *group,
                       struct step_style style, int64_t shift, sqlite3_stmt *row)
{
    int64_t ts = sqlite3_column_int64(row, 0) + shift;
    int64_t dur = sqlite3_column_int64(row, 1);
    int64_t number = sqlite3_column_int64(row, 2);
    bool is_open = sqlite3_column_int(row, 3);
    if (is_open)
        dur = MIN(dur, timeline->reader->known_until - ts);
    if (!overlaps_window(ts, dur, timeline->from, timeline->to))
        return true;
    char text[64];
    snprintf(text, sizeof text, "%s%" PRId64, style.prefix, number);
    struct name name = timeline_name(style.category, text_of(text));
    if (!timeline_begin_slice(timeline, group, &name, ts, dur))
        return false;
    timeline_add_integer(timeline, "step", number);
    timeline_add_stored_args(timeline, sql_column_text(row, 4));
    timeline_add_markers(timeline, ts, dur, is_open ? EVENT_OPEN : 0);
    timeline_end_event(timeline);
    return true;
}

/* A few rows at a time, so that no transaction is open while the output may block. */
static int64_t write_some_steps(struct timeline *timeline, struct track_group *group,
                                struct step_style style, const struct home *home, int64_t from)
{
    SQL_ROWS rows =
        SQL_QUERY(home->sql,
                  "SELECT ts, dur, step, open, args FROM main.steps WHERE process_id = ?"
                  " AND ts >= ? AND ts < ? ORDER BY ts LIMIT 256",
                  sql_int(home->process_id), sql_int(from), sql_int(timeline->to - home->shift));
    int64_t next = INT64_MAX;
    while (sql_next(home->sql, rows) && write_step(timeline, group, style, home->shift, rows))
        next = sqlite3_column_int64(rows, 0) + 1;
    return next;
}

static void write_steps_of(struct timeline *timeline, int64_t process_id)
{
    CLEANUP(track_group_free)
    struct track_group group = {.process_id = process_id, .name = "steps"};
    struct home home = reader_home_of(timeline->reader, process_id);
    struct step_style style = choose_step_style(timeline, &home);
    int64_t from = timeline->from - home.shift;
    from =
        SQL_INT(home.sql, from, "SELECT max(ts) FROM main.steps WHERE process_id = ? AND ts <= ?",
                sql_int(home.process_id), sql_int(from));
    while ((from = write_some_steps(timeline, &group, style, &home, from)) != INT64_MAX)
        output_drain(timeline->output);
    reader_leave_home(timeline->reader, timeline->selection, &home);
}

void timeline_write_steps(struct timeline *timeline)
{
    struct reader *reader = timeline->reader;
    int64_t process_id = 0;
    while ((process_id = SQL_INT(&reader->sql, 0,
                                 "SELECT min(process_id) FROM main.processes WHERE process_id > ?",
                                 sql_int(process_id))) > 0 &&
           !process_is_host(process_id)) {
        if (selection_has_process(timeline->selection, process_id))
            write_steps_of(timeline, process_id);
    }
}

static int compare_by_process(const void *first, const void *second)
{
    const struct gap *a = *(const struct gap *const *)first;
    const struct gap *b = *(const struct gap *const *)second;
    return a->process_id != b->process_id ? COMPARE(a->process_id, b->process_id) : COMPARE(a, b);
}

static bool write_gap(struct timeline *timeline, struct track_group *group, const struct gap *gap)
{
    char text[sizeof "missing: " + sizeof gap->reason];
    snprintf(text, sizeof text, "missing: %s", gap->reason);
    struct name name = timeline_name("profd.missing", text_of(text));
    if (!timeline_begin_slice(timeline, group, &name, gap->from, gap->to - gap->from))
        return false;
    if (gap->events >= 0)
        timeline_add_integer(timeline, "events", gap->events);
    else
        timeline_add_text(timeline, "events", text_of("unknown"));
    timeline_end_event(timeline);
    output_drain(timeline->output);
    return true;
}

void timeline_write_gaps(struct timeline *timeline)
{
    gaps_add_unread(timeline->reader, timeline->selection, &timeline->result->gaps,
                    &timeline->result->gap_count);
    size_t count = timeline->result->gap_count;
    AUTO_FREE const struct gap **gaps = calloc(count + 1, sizeof(struct gap *));
    if (!sql_check_memory(&timeline->reader->sql, gaps))
        return;
    for (size_t index = 0; index < count; index++)
        gaps[index] = &timeline->result->gaps[index];
    ARRAY_SORT(gaps, count, compare_by_process);
    CLEANUP(track_group_free) struct track_group group = {0};
    for (size_t index = 0; index < count; index++) {
        if (index == 0 || gaps[index]->process_id != group.process_id)
            track_group_reset(&group, gaps[index]->process_id, 0, "missing");
        if (!write_gap(timeline, &group, gaps[index]))
            return;
    }
}
