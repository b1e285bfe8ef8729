#include "client/profctl/commands/commands.h"
#include "client/profctl/gap_report.h"
#include "client/profctl/percentiles.h"
#include "client/profctl/table.h"
#include "client/profctl/view.h"

enum figure {
    FIGURE_COUNT,
    FIGURE_TOTAL,
    FIGURE_SELF,
    FIGURE_MEAN,
    FIGURE_MIN,
    FIGURE_MAX,
    FIGURE_P50,
    FIGURE_P99,
    FIGURES,
    SORT_BY_NAME = FIGURES,
};

struct row {
    int64_t name_id;
    int64_t figures[FIGURES];
    struct percentiles durations;
    bool has_outline; /* some of its spans are known only as sums, so it has no percentiles */
    char *name;       /* only when sorting by it */
};

/* A span that the window cuts. Its self time there is what its children leave, but a pause may
 * have hidden some of those, so it is never more than its whole self time. */
struct cut_span {
    size_t row;
    int64_t left_by_children;
    int64_t whole_self;
};

struct tally {
    struct reader *reader;
    struct row *rows;
    size_t count;
    size_t capacity;
    struct hash_map row_of_name;
    struct hash_map cut_spans;
    int64_t process_id;
    struct minutes outline_minutes; /* that process's */
    int sort;
};

static void tally_free(struct tally *tally)
{
    for (size_t index = 0; index < tally->count; index++) {
        percentiles_free(&tally->rows[index].durations);
        free(tally->rows[index].name);
    }
    free(tally->rows);
    hash_map_free(&tally->row_of_name);
    hash_map_free(&tally->cut_spans);
}

static struct row *row_for(struct tally *tally, int64_t name_id)
{
    size_t *place = hash_map_put(&tally->row_of_name, MAP_KEY(name_id, 0));
    if (!place || !ARRAY_RESERVE(tally->rows, tally->capacity, tally->count + 1))
        return NULL;
    if (*place == 0) {
        tally->rows[tally->count] =
            (struct row){.name_id = name_id, .figures[FIGURE_MIN] = INT64_MAX};
        *place = ++tally->count;
    }
    return &tally->rows[*place - 1];
}

static bool add_span(struct tally *tally, const struct event *span, bool is_running)
{
    const struct selection *window = &tally->reader->selection;
    int64_t dur = MIN(span->ts + span->dur, window->to) - MAX(span->ts, window->from);
    struct cut_span *parent = hash_map_get(&tally->cut_spans, MAP_KEY(span->span_id, 0));
    if (parent)
        parent->left_by_children -= dur;
    bool is_summed = minutes_hold(tally->outline_minutes, span->ts);
    if ((is_summed && !is_running) || !reader_passes_filters(tally->reader, EVENT_SPAN, span))
        return true;
    struct row *row = row_for(tally, span->name_id);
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
    struct cut_span *cut = is_cut ? hash_map_put(&tally->cut_spans, MAP_KEY(span->id, 0)) : NULL;
    if (cut)
        *cut = (struct cut_span){(size_t)(row - tally->rows), dur,
                                 MAX(span->dur - span->child_dur, 0)};
    return (cut || !is_cut) && percentiles_add(&row->durations, dur);
}

static void add_outline(struct tally *tally)
{
    struct reader *reader = tally->reader;
    struct minutes minutes = reader_outline_minutes(reader, 0);
    SQL_ROWS rows = SQL_QUERY(&reader->sql,
                              "SELECT name_id, process_id, count, total, self, min, max, bucket_ts"
                              " FROM main.name_stats JOIN main.names USING (name_id)"
                              " WHERE bucket_ts >= ? AND bucket_ts < ?",
                              sql_int(minutes.from), sql_int(minutes.to));
    while (sql_next(&reader->sql, rows)) {
        int64_t name_id = sqlite3_column_int64(rows, 0);
        int64_t process_id = sqlite3_column_int64(rows, 1);
        if (!selection_has_process(&reader->selection, process_id) ||
            !minutes_hold(reader_outline_minutes(reader, process_id),
                          sqlite3_column_int64(rows, 7)) ||
            !reader_name(reader, name_id)->is_selected)
            continue;
        struct row *row = row_for(tally, name_id);
        if (!row) {
            sql_check_memory(&reader->sql, false);
            return;
        }
        int64_t *figures = row->figures;
        for (int sum = FIGURE_COUNT; sum <= FIGURE_SELF; sum++)
            figures[sum] = saturating_add(figures[sum], sqlite3_column_int64(rows, 2 + sum));
        figures[FIGURE_MIN] = MIN(figures[FIGURE_MIN], sqlite3_column_int64(rows, 5));
        figures[FIGURE_MAX] = MAX(figures[FIGURE_MAX], sqlite3_column_int64(rows, 6));
        row->has_outline = true;
    }
    if (minutes.from < minutes.to)
        say("where only the outline is left, figures are by whole minutes and have no percentiles");
}

static void add_all_spans(struct tally *tally)
{
    struct reader *reader = tally->reader;
    CLEANUP(plan_free) struct plan plan = {0};
    {
        SQL_ROWS pin = reader_pin(reader);
        plan_make(reader, EVENT_SPAN, &PLAN_EVERYTHING, &plan);
        gaps_report_for(reader);
        add_outline(tally);
    }
    CLEANUP(span_walk_end) struct span_walk walk = {.reader = reader, .plan = &plan};
    size_t count = 0;
    for (const struct event *span; (span = span_walk_next(&walk));) {
        if (UNLIKELY(walk.chunk->ref.process_id != tally->process_id)) {
            tally->process_id = walk.chunk->ref.process_id;
            tally->outline_minutes = reader_outline_minutes(reader, tally->process_id);
        }
        if (!sql_check_memory(&reader->sql, add_span(tally, span, walk.chunk->ref.id < 0)))
            return;
        if (++count % 65536 == 0)
            progress_show("counting", walk.next_chunk, plan.count);
    }
    gaps_report_unread(reader);
    size_t position = 0;
    for (const struct cut_span *cut; (cut = hash_map_next(&tally->cut_spans, &position, NULL));)
        tally->rows[cut->row].figures[FIGURE_SELF] +=
            CLAMP(cut->left_by_children, 0, cut->whole_self);
}

static void complete_row(struct tally *tally, struct row *row)
{
    int64_t *figures = row->figures;
    figures[FIGURE_MEAN] = figures[FIGURE_TOTAL] / MAX(figures[FIGURE_COUNT], 1);
    if (!row->has_outline) {
        int64_t median = percentiles_get(&row->durations, 50);
        int64_t tail = percentiles_get(&row->durations, 99);
        figures[FIGURE_P50] = CLAMP(median, figures[FIGURE_MIN], figures[FIGURE_MAX]);
        figures[FIGURE_P99] = CLAMP(tail, figures[FIGURE_MIN], figures[FIGURE_MAX]);
    }
    if (tally->sort != SORT_BY_NAME)
        return;
    row->name = strdup(reader_name(tally->reader, row->name_id)->text.data);
    sql_check_memory(&tally->reader->sql, row->name);
}

static int compare_rows(const void *first, const void *second, void *sort)
{
    const struct row *a = first;
    const struct row *b = second;
    int figure = *(int *)sort;
    int order = figure == SORT_BY_NAME ? strcmp(a->name, b->name)
                                       : COMPARE(b->figures[figure], a->figures[figure]);
    return order != 0 ? order : COMPARE(a->name_id, b->name_id);
}

static int print_rows(struct tally *tally, enum table_format format, size_t limit)
{
    static const char *const columns[] = {"name", "category", "count", "total", "self",
                                          "mean", "min",      "max",   "p50",   "p99"};
    CLEANUP(table_free) struct table table = {0};
    if (table_begin(&table, format, columns, COUNT_OF(columns)) != 0)
        return EXIT_FAILURE;
    for (size_t index = 0; tally->rows && index < MIN(tally->count, limit); index++) {
        const struct row *row = &tally->rows[index];
        const struct name *name = reader_name(tally->reader, row->name_id);
        struct cell cells[COUNT_OF(columns)] = {cell_text(name->text), cell_text(name->category)};
        for (size_t figure = 0; figure < FIGURES; figure++)
            cells[2 + figure] = cell_number(figure == FIGURE_COUNT ? CELL_COUNT : CELL_DURATION,
                                            row->figures[figure]);
        if (row->has_outline)
            cells[2 + FIGURE_P50].kind = cells[2 + FIGURE_P99].kind = CELL_NULL;
        table_add_row(&table, cells);
    }
    return tally->reader->sql.error ? 0 : table_end(&table);
}

static int stats(const struct arguments *arguments)
{
    enum table_format format = TABLE_ALIGNED;
    int64_t limit = INT64_MAX;
    AUTO_VIEW view = {0};
    CLEANUP(tally_free)
    struct tally tally = {.reader = &view.reader,
                          .row_of_name = HASH_MAP_OF(size_t),
                          .cut_spans = HASH_MAP_OF(struct cut_span),
                          .sort = FIGURE_TOTAL};
    if (table_format_of(arguments, &format) ||
        option_integer(arguments, OPTION_LIMIT, 1, INT32_MAX, &limit) ||
        option_choice(arguments, OPTION_SORT, "count|total|self|mean|min|max|p50|p99|name",
                      &tally.sort))
        return EXIT_USAGE;
    int status = view_open_named(&view, arguments);
    if (status != 0)
        return status;
    add_all_spans(&tally);
    for (size_t index = 0; tally.rows && index < tally.count && !view.reader.sql.error; index++)
        complete_row(&tally, &tally.rows[index]);
    if (view.reader.sql.error)
        return view_check(&view);
    if (tally.rows)
        qsort_r(tally.rows, tally.count, sizeof *tally.rows, compare_rows, &tally.sort);
    status = print_rows(&tally, format, (size_t)limit);
    return status != 0 ? status : view_check(&view);
}

const struct command command_stats = {
    .name = "stats",
    .operands = "[SESSION]...",
    .summary = "sum up the spans of a window by name",
    .description =
        "Gives count, total, self, mean, min, max, p50 and p99 for each name. A span counts with\n"
        "the part of it that is in the window, and self leaves out its children. Percentiles are\n"
        "exact for up to 4,096 spans of a name, and within 0.4% beyond. --sort takes a column:\n"
        "figures go from the largest down, and name goes alphabetically.\n",
    .examples = "  profctl stats\n"
                "  profctl stats baseline --steps 100..110 --sort self --limit 10\n"
                "  profctl stats --last 5m --format csv\n",
    .options = TAKES(TABLE_FORMAT) | TAKES(SORT) | TAKES(LIMIT) | TAKES_READING,
    .most_operands = SIZE_MAX,
    .run = stats,
};
