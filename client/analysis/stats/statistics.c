#include "client/analysis/stats/statistics.h"

#include "client/analysis/session/gap_notices.h"
#include "client/analysis/stats/stored_sums.h"
#include "schema/rows/histogram.h"
#include "schema/session/scan.h"

/* A span that the window cuts. Its self time there is what its children leave, but a pause may
 * have hidden some of those, so it is never more than its whole self time. */
struct cut_span {
    size_t row;
    int64_t left_by_children;
    int64_t whole_self;
};

struct counting {
    struct statistics *statistics;
    struct reader *reader;
    const struct selection *selection;
    struct hash_map row_of_name;
    struct hash_map cut_spans;
    struct stored_sums stored;
    /* What holds for the last span's process and minute. */
    int64_t process_id;
    struct minutes outline_minutes;
    struct minutes minute;
    bool is_minute_covered;
};

static void counting_free(struct counting *counting)
{
    hash_map_free(&counting->row_of_name);
    hash_map_free(&counting->cut_spans);
    hash_map_free(&counting->stored.exceptions);
}

static struct statistics_row *row_for(struct counting *counting, int64_t name_id)
{
    struct statistics *statistics = counting->statistics;
    size_t *place = hash_map_put(&counting->row_of_name, MAP_KEY(name_id, 0));
    if (!place || !ARRAY_RESERVE(statistics->rows, statistics->capacity, statistics->count + 1))
        return NULL;
    if (*place == 0) {
        statistics->rows[statistics->count] = (struct statistics_row){
            .name_id = name_id, .figures[FIGURE_MIN] = INT64_MAX, .has_percentiles = true};
        *place = ++statistics->count;
    }
    return &statistics->rows[*place - 1];
}

/* ---- From stored sums ---- */

static bool add_sums(struct counting *counting, sqlite3_stmt *sums)
{
    struct statistics_row *row = row_for(counting, sqlite3_column_int64(sums, SUMS_NAME_ID));
    if (!row)
        return false;
    int64_t *figures = row->figures;
    for (int sum = FIGURE_COUNT; sum <= FIGURE_SELF; sum++)
        figures[sum] = saturating_add(figures[sum], sqlite3_column_int64(sums, SUMS_COUNT + sum));
    int64_t least = MAX(sqlite3_column_int64(sums, SUMS_MIN), 0);
    int64_t most = MAX(sqlite3_column_int64(sums, SUMS_MAX), least);
    figures[FIGURE_MIN] = MIN(figures[FIGURE_MIN], least);
    figures[FIGURE_MAX] = MAX(figures[FIGURE_MAX], most);
    row->has_percentiles &= stored_sums_have_histogram(sums);
    struct histogram_walk walk = histogram_walk_of(sql_column_blob(sums, SUMS_HISTOGRAM));
    bool is_ok = true;
    while (is_ok && row->has_percentiles && histogram_walk_next(&walk))
        is_ok = percentiles_add(
            &row->durations, CLAMP(histogram_middle_of(walk.bin, HISTOGRAM_STEP_BITS), least, most),
            walk.count);
    return is_ok;
}

/* Those of the outline, or else those that stand in for spans. Returns whether there were any. */
static bool add_rows_of_sums(struct counting *counting, sqlite3_stmt *query, bool of_outline)
{
    struct reader *reader = counting->reader;
    const struct selection *selection = counting->selection;
    bool has_added = false;
    SQL_ROWS rows = query;
    while (sql_next(&reader->sql, rows)) {
        int64_t process_id = sqlite3_column_int64(rows, SUMS_PROCESS_ID);
        int64_t minute = sqlite3_column_int64(rows, SUMS_BUCKET);
        bool is_outline =
            minutes_hold(reader_outline_minutes(reader, selection, process_id), minute);
        if (is_outline == of_outline &&
            (is_outline || stored_sums_cover(&counting->stored, process_id, minute)) &&
            selection_has_process(selection, process_id) &&
            reader_selects_name(reader, selection, sqlite3_column_int64(rows, SUMS_NAME_ID)))
            has_added = sql_check_memory(&reader->sql, add_sums(counting, rows));
    }
    return has_added;
}

static void add_stored_sums(struct counting *counting)
{
    struct reader *reader = counting->reader;
    struct statistics *statistics = counting->statistics;
    struct minutes outline = reader_outline_minutes(reader, counting->selection, 0);
    statistics->has_outline = outline.from < outline.to;
    if (statistics->has_outline)
        add_rows_of_sums(counting, stored_sums_between(reader, outline.from, outline.to - 1), true);
    if (counting->stored.range.from < counting->stored.range.to)
        statistics->has_stored_sums =
            add_rows_of_sums(counting, stored_sums_query(&counting->stored), false);
}

/* ---- From spans ---- */

static bool is_in_sums(struct counting *counting, int64_t process_id, int64_t ts)
{
    if (UNLIKELY(process_id != counting->process_id || !minutes_hold(counting->minute, ts))) {
        int64_t from = stats_bucket_of(ts);
        counting->process_id = process_id;
        counting->outline_minutes =
            reader_outline_minutes(counting->reader, counting->selection, process_id);
        counting->minute = (struct minutes){from, saturating_add(from, STATS_BUCKET)};
        counting->is_minute_covered = stored_sums_cover(&counting->stored, process_id, ts);
    }
    return counting->is_minute_covered || minutes_hold(counting->outline_minutes, ts);
}

static bool add_span(struct counting *counting, const struct chunk_ref *chunk,
                     const struct event *span)
{
    const struct selection *window = counting->selection;
    int64_t dur = MIN(span->ts + span->dur, window->to) - MAX(span->ts, window->from);
    struct cut_span *parent = hash_map_get(&counting->cut_spans, MAP_KEY(span->span_id, 0));
    if (parent)
        parent->left_by_children -= dur;
    bool is_running = chunk->id < 0;
    if ((!is_running && is_in_sums(counting, chunk->process_id, span->ts)) ||
        !reader_passes_filters(counting->reader, counting->selection, EVENT_SPAN, span))
        return true;
    struct statistics_row *row = row_for(counting, span->name_id);
    if (!row)
        return false;
    int64_t *figures = row->figures;
    bool is_cut = dur < span->dur;
    figures[FIGURE_COUNT]++;
    figures[FIGURE_TOTAL] = saturating_add(figures[FIGURE_TOTAL], dur);
    int64_t self = MAX(dur - span->child_dur, 0);
    figures[FIGURE_SELF] = saturating_add(figures[FIGURE_SELF], is_cut ? 0 : self);
    figures[FIGURE_MIN] = MIN(figures[FIGURE_MIN], dur);
    figures[FIGURE_MAX] = MAX(figures[FIGURE_MAX], dur);
    struct cut_span *cut = is_cut ? hash_map_put(&counting->cut_spans, MAP_KEY(span->id, 0)) : NULL;
    if (cut)
        *cut = (struct cut_span){(size_t)(row - counting->statistics->rows), dur,
                                 MAX(span->dur - span->child_dur, 0)};
    return (cut || !is_cut) && percentiles_add(&row->durations, dur, 1);
}

static void add_spans(struct counting *counting, const struct plan *plan, struct notices *notices)
{
    struct reader *reader = counting->reader;
    CLEANUP(span_walk_end) struct span_walk walk = {.reader = reader, .plan = plan};
    size_t count = 0;
    for (const struct event *span; (span = span_walk_next(&walk));) {
        if (!sql_check_memory(&reader->sql, add_span(counting, &walk.chunk->ref, span)))
            return;
        if (++count % 65536 == 0)
            notices_progress(notices, "counting", walk.next_chunk, plan->count);
    }
    MAP_FOR_EACH (struct cut_span, cut, &counting->cut_spans)
        counting->statistics->rows[cut.value->row].figures[FIGURE_SELF] +=
            CLAMP(cut.value->left_by_children, 0, cut.value->whole_self);
}

/* ---- The whole ---- */

static void complete_row(struct statistics_row *row)
{
    int64_t *figures = row->figures;
    figures[FIGURE_MEAN] = figures[FIGURE_TOTAL] / MAX(figures[FIGURE_COUNT], 1);
    row->has_percentiles &= row->durations.count > 0;
    if (!row->has_percentiles)
        return;
    int64_t median = percentiles_get(&row->durations, 50);
    int64_t tail = percentiles_get(&row->durations, 99);
    figures[FIGURE_P50] = CLAMP(median, figures[FIGURE_MIN], figures[FIGURE_MAX]);
    figures[FIGURE_P99] = CLAMP(tail, figures[FIGURE_MIN], figures[FIGURE_MAX]);
}

static int compare_rows(const void *first, const void *second, void *sort)
{
    const struct statistics_row *a = first;
    const struct statistics_row *b = second;
    enum figure figure = *(enum figure *)sort;
    int order = figure == SORT_BY_NAME ? strcmp(a->name, b->name)
                                       : COMPARE(b->figures[figure], a->figures[figure]);
    return order != 0 ? order : COMPARE(a->name_id, b->name_id);
}

static void complete_and_sort(struct statistics *statistics, struct reader *reader,
                              enum figure sort)
{
    for (size_t index = 0; statistics->rows && index < statistics->count && !reader->sql.error;
         index++) {
        struct statistics_row *row = &statistics->rows[index];
        complete_row(row);
        if (sort == SORT_BY_NAME) {
            row->name = strdup(reader_name(reader, row->name_id)->text.data);
            sql_check_memory(&reader->sql, row->name);
        }
    }
    if (statistics->rows && !reader->sql.error)
        qsort_r(statistics->rows, statistics->count, sizeof *statistics->rows, compare_rows, &sort);
}

int statistics_find(struct session *session, const struct selection *selection,
                    struct statistics_request request, struct statistics *statistics,
                    struct notices *notices)
{
    struct reader *reader = &session->reader;
    CLEANUP(counting_free)
    struct counting counting = {statistics,
                                reader,
                                selection,
                                .row_of_name = HASH_MAP_OF(size_t),
                                .cut_spans = HASH_MAP_OF(struct cut_span),
                                .stored = {reader, selection}};
    CLEANUP(plan_free) struct plan plan = {0};
    {
        SQL_ROWS pin = reader_pin(reader);
        plan_make(reader, selection, EVENT_SPAN, &PLAN_EVERYTHING, &plan);
        if (!request.ignores_gaps)
            gaps_report_for(reader, selection, notices);
        if (!request.is_exact)
            stored_sums_choose(&counting.stored, &plan);
        add_stored_sums(&counting);
    }
    add_spans(&counting, &plan, notices);
    complete_and_sort(statistics, reader, request.sort);
    if (!request.ignores_gaps && !reader->sql.error)
        gaps_report_unread(reader, selection, notices);
    return session_check(session, notices);
}

void statistics_free(struct statistics *statistics)
{
    for (size_t index = 0; index < statistics->count; index++) {
        percentiles_free(&statistics->rows[index].durations);
        free(statistics->rows[index].name);
    }
    free(statistics->rows);
}
