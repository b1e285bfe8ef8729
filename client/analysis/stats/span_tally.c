#include "client/analysis/stats/span_tally.h"

#include "client/analysis/stats/summed_minutes.h"
#include "client/profctl/cli/messages.h"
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
    struct span_tally *tally;
    struct reader *reader;
    struct hash_map row_of_name;
    struct hash_map cut_spans;
    struct summed_minutes summed;
    /* What holds for the last span's process and minute. */
    int64_t process_id;
    struct minutes outline_minutes;
    struct minutes minute;
    bool is_minute_summed;
};

static void counting_free(struct counting *counting)
{
    hash_map_free(&counting->row_of_name);
    hash_map_free(&counting->cut_spans);
    summed_minutes_free(&counting->summed);
}

static struct tally_row *row_for(struct counting *counting, int64_t name_id)
{
    struct span_tally *tally = counting->tally;
    size_t *place = hash_map_put(&counting->row_of_name, MAP_KEY(name_id, 0));
    if (!place || !ARRAY_RESERVE(tally->rows, tally->capacity, tally->count + 1))
        return NULL;
    if (*place == 0) {
        tally->rows[tally->count] = (struct tally_row){
            .name_id = name_id, .figures[FIGURE_MIN] = INT64_MAX, .has_percentiles = true};
        *place = ++tally->count;
    }
    return &tally->rows[*place - 1];
}

/* ---- From stored sums ---- */

static bool add_sums(struct counting *counting, sqlite3_stmt *sums)
{
    struct tally_row *row = row_for(counting, sqlite3_column_int64(sums, SUMS_NAME_ID));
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

static bool are_selected(struct reader *reader, sqlite3_stmt *sums)
{
    return selection_has_process(&reader->selection, sqlite3_column_int64(sums, SUMS_PROCESS_ID)) &&
           reader_selects_name(reader, &reader->selection,
                               sqlite3_column_int64(sums, SUMS_NAME_ID));
}

static bool are_of_outline(struct reader *reader, sqlite3_stmt *sums)
{
    return minutes_hold(reader_outline_minutes(reader, &reader->selection,
                                               sqlite3_column_int64(sums, SUMS_PROCESS_ID)),
                        sqlite3_column_int64(sums, SUMS_BUCKET));
}

static void add_outline(struct counting *counting)
{
    struct reader *reader = counting->reader;
    struct minutes minutes = reader_outline_minutes(reader, &reader->selection, 0);
    counting->tally->has_outline = minutes.from < minutes.to;
    if (!counting->tally->has_outline)
        return;
    SQL_ROWS rows = stored_sums_query(reader, minutes.from, minutes.to - 1);
    while (sql_next(&reader->sql, rows)) {
        if (are_of_outline(reader, rows) && are_selected(reader, rows))
            sql_check_memory(&reader->sql, add_sums(counting, rows));
    }
}

static void add_summed_minutes(struct counting *counting)
{
    struct reader *reader = counting->reader;
    const struct summed_minutes *summed = &counting->summed;
    if (summed->range.from == summed->range.to)
        return;
    SQL_ROWS rows = summed_minutes_query(summed, reader);
    while (sql_next(&reader->sql, rows)) {
        if (!summed_minutes_hold(summed, sqlite3_column_int64(rows, SUMS_PROCESS_ID),
                                 sqlite3_column_int64(rows, SUMS_BUCKET)) ||
            are_of_outline(reader, rows) || !are_selected(reader, rows))
            continue;
        counting->tally->has_shortcut = true;
        sql_check_memory(&reader->sql, add_sums(counting, rows));
    }
}

/* ---- From spans ---- */

static bool is_in_sums(struct counting *counting, int64_t process_id, int64_t ts)
{
    if (UNLIKELY(process_id != counting->process_id || !minutes_hold(counting->minute, ts))) {
        int64_t from = stats_bucket_of(ts);
        counting->process_id = process_id;
        counting->outline_minutes =
            reader_outline_minutes(counting->reader, &counting->reader->selection, process_id);
        counting->minute = (struct minutes){from, saturating_add(from, STATS_BUCKET)};
        counting->is_minute_summed = summed_minutes_hold(&counting->summed, process_id, ts);
    }
    return counting->is_minute_summed || minutes_hold(counting->outline_minutes, ts);
}

static bool add_span(struct counting *counting, const struct chunk_ref *chunk,
                     const struct event *span)
{
    const struct selection *window = &counting->reader->selection;
    int64_t dur = MIN(span->ts + span->dur, window->to) - MAX(span->ts, window->from);
    struct cut_span *parent = hash_map_get(&counting->cut_spans, MAP_KEY(span->span_id, 0));
    if (parent)
        parent->left_by_children -= dur;
    bool is_running = chunk->id < 0;
    if ((!is_running && is_in_sums(counting, chunk->process_id, span->ts)) ||
        !reader_passes_filters(counting->reader, &counting->reader->selection, EVENT_SPAN, span))
        return true;
    struct tally_row *row = row_for(counting, span->name_id);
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
        *cut = (struct cut_span){(size_t)(row - counting->tally->rows), dur,
                                 MAX(span->dur - span->child_dur, 0)};
    return (cut || !is_cut) && percentiles_add(&row->durations, dur, 1);
}

static void add_spans(struct counting *counting, const struct plan *plan)
{
    struct reader *reader = counting->reader;
    CLEANUP(span_walk_end) struct span_walk walk = {.reader = reader, .plan = plan};
    size_t count = 0;
    for (const struct event *span; (span = span_walk_next(&walk));) {
        if (!sql_check_memory(&reader->sql, add_span(counting, &walk.chunk->ref, span)))
            return;
        if (++count % 65536 == 0)
            progress_show("counting", walk.next_chunk, plan->count);
    }
    size_t position = 0;
    for (const struct cut_span *cut; (cut = hash_map_next(&counting->cut_spans, &position, NULL));)
        counting->tally->rows[cut->row].figures[FIGURE_SELF] +=
            CLAMP(cut->left_by_children, 0, cut->whole_self);
}

/* ---- The whole ---- */

static void complete_row(struct tally_row *row)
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

void span_tally_count(struct span_tally *tally)
{
    struct reader *reader = tally->reader;
    CLEANUP(counting_free)
    struct counting counting = {.tally = tally,
                                .reader = reader,
                                .row_of_name = HASH_MAP_OF(size_t),
                                .cut_spans = HASH_MAP_OF(struct cut_span)};
    CLEANUP(plan_free) struct plan plan = {0};
    {
        SQL_ROWS pin = reader_pin(reader);
        plan_make(reader, &reader->selection, EVENT_SPAN, &PLAN_EVERYTHING, &plan);
        if (tally->under_pin)
            tally->under_pin(reader);
        if (!tally->is_exact)
            summed_minutes_find(&counting.summed, reader, &plan);
        add_outline(&counting);
        add_summed_minutes(&counting);
    }
    add_spans(&counting, &plan);
    for (size_t index = 0; tally->rows && index < tally->count && !reader->sql.error; index++)
        complete_row(&tally->rows[index]);
}

static int compare_rows(const void *first, const void *second, void *sort)
{
    const struct tally_row *a = first;
    const struct tally_row *b = second;
    enum figure figure = *(enum figure *)sort;
    int order = figure == SORT_BY_NAME ? strcmp(a->name, b->name)
                                       : COMPARE(b->figures[figure], a->figures[figure]);
    return order != 0 ? order : COMPARE(a->name_id, b->name_id);
}

void span_tally_sort(struct span_tally *tally, enum figure figure)
{
    struct sql *sql = &tally->reader->sql;
    for (size_t index = 0; figure == SORT_BY_NAME && index < tally->count && !sql->error; index++) {
        struct tally_row *row = &tally->rows[index];
        free(row->name);
        row->name = strdup(reader_name(tally->reader, row->name_id)->text.data);
        sql_check_memory(sql, row->name);
    }
    if (tally->rows && !sql->error)
        qsort_r(tally->rows, tally->count, sizeof *tally->rows, compare_rows, &figure);
}

void span_tally_free(struct span_tally *tally)
{
    for (size_t index = 0; index < tally->count; index++) {
        percentiles_free(&tally->rows[index].durations);
        free(tally->rows[index].name);
    }
    free(tally->rows);
}
