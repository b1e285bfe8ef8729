#include "client/profctl/cli/top_frame.h"

#include "common/utf8.h"

enum {
    BUSIEST_FUNCTIONS = 10,
    LEAST_BUSIEST = 3, /* of each kind, that are shown though processes must make room for them */
    TABLE_LINES = 2,   /* besides its rows */
    LEAST_PROCESS_LINES = 7,
};

static struct cell kept_cell(const struct buffer *text)
{
    return cell_unless_empty(buffer_text(text));
}

static struct short_text format_lost(struct lost lost)
{
    struct short_text shown = {"some"};
    if (lost.events > 0 || !lost.has_uncounted)
        snprintf(shown.text, sizeof shown.text, "%.40s%s", format_count(lost.events).text,
                 lost.has_uncounted ? "+" : "");
    return shown;
}

static bool has_lost(struct lost lost)
{
    return lost.events > 0 || lost.has_uncounted;
}

/* ---- The heading ---- */

static void draw_heading(const struct snapshot *snapshot, const char *state, struct page *page)
{
    AUTO_BUFFER line = {0};
    utf8_append_printable(&line, text_of(snapshot->session.name));
    buffer_append_string(&line, ": ");
    utf8_append_printable(&line, text_of(state));
    struct short_text time = format_time(snapshot->wall_time);
    const char *time_of_day = time.text + strcspn(time.text, "T ");
    time_of_day += time_of_day[0] != '\0';
    buffer_printf(&line, ", %s up to %.8s", format_duration(snapshot->dur).text, time_of_day);
    page_add_line(page, LINE_HEADING, buffer_string(&line));
}

static void draw_summary(const struct snapshot *snapshot, struct page *page)
{
    size_t counts[PROCESS_STUCK + 1] = {0};
    for (size_t index = 0; index < snapshot->process_count; index++)
        counts[snapshot->processes[index].state]++;
    AUTO_BUFFER line = {0};
    for (int state = PROCESS_STUCK; state >= 0; state--) {
        if (counts[state] > 0)
            buffer_printf(&line, "%s%zu %s", line.size > 0 ? ", " : "", counts[state],
                          process_state_name((enum process_state)state));
    }
    buffer_append_string(&line, line.size > 0 ? "; " : "no processes; ");
    buffer_printf(&line, "%s %s lost",
                  has_lost(snapshot->lost) ? format_lost(snapshot->lost).text : "no",
                  plural(snapshot->lost.events, "event", "events"));
    page_add_line(page, LINE_PLAIN, buffer_string(&line));
}

/* The line is empty if there is none. */
static void draw_problem(const struct snapshot *snapshot, const char *problem, struct page *page)
{
    AUTO_BUFFER line = {0};
    if (problem[0])
        buffer_printf(&line, "not up to date: %s", problem);
    else if (snapshot->job_count > 1)
        buffer_printf(&line,
                      "spans and functions are of %zu jobs together; --job or --pid chooses one",
                      snapshot->job_count);
    page_add_line(page, problem[0] ? LINE_ALARMING : LINE_PLAIN, buffer_string(&line));
}

/* ---- Processes ---- */

static void describe_doing(struct buffer *doing, const struct top_process *process)
{
    bool has_span = process->span.size > 0;
    if (process->state != PROCESS_RUNNING)
        buffer_append_string(doing, process_state_name(process->state));
    if (process->state == PROCESS_STUCK || process->state == PROCESS_SILENT)
        buffer_printf(doing, " %s", format_duration(process->trouble_dur).text);
    buffer_append_string(doing, has_span && process->state != PROCESS_RUNNING ? " in " : "");
    buffer_append(doing, process->span.data, process->span.size);
    buffer_append_string(doing, !has_span && process->state == PROCESS_STUCK ? " in no span" : "");
}

static void describe_whereabouts(struct buffer *text, const struct top_process *process)
{
    static const char *const waits[STATE_END] = {[STATE_WAITING_FOR_CPU] = "no CPU",
                                                 [STATE_BLOCKED] = "blocked",
                                                 [STATE_WAITING_FOR_GIL] = "no GIL"};
    if (process->frame.function_id == 0)
        return;
    buffer_append(text, process->frame.function.data, process->frame.function.size);
    buffer_append_string(text, " (");
    function_describe_place(text, &process->frame);
    buffer_append_byte(text, ')');
    if (waits[process->thread_state])
        buffer_printf(text, ", %s", waits[process->thread_state]);
    if (process->thread_state == STATE_BLOCKED && process->system_call.text[0])
        buffer_printf(text, " in %s", process->system_call.text);
}

static void add_process_row(struct grid *grid, const struct top_process *process, bool shows_job)
{
    AUTO_BUFFER doing = {0};
    describe_doing(&doing, process);
    AUTO_BUFFER whereabouts = {0};
    describe_whereabouts(&whereabouts, process);
    struct short_text gpu = format_share(process->gpu_share);
    struct short_text lost = format_lost(process->lost);
    struct cell cells[] = {
        shows_job ? kept_cell(&process->job) : (struct cell){0},
        cell_label(process->rank),
        cell_label(process->pid),
        kept_cell(&process->name),
        cell_label(process->step),
        cell_number(process->step_time > 0 ? CELL_DURATION : CELL_NULL, process->step_time),
        cell_string(gpu.text),
        cell_string(lost.text),
        kept_cell(&doing),
        kept_cell(&whereabouts),
    };
    grid_add_row(grid, process->state > PROCESS_RUNNING ? LINE_ALARMING : LINE_PLAIN, cells);
}

static int compare_places(const void *first, const void *second)
{
    return COMPARE(*(const size_t *)first, *(const size_t *)second);
}

/* Those in trouble first, then those that are behind, then the slowest. */
static int compare_by_concern(const void *first, const void *second, void *processes)
{
    const struct top_process *a = (struct top_process *)processes + *(const size_t *)first;
    const struct top_process *b = (struct top_process *)processes + *(const size_t *)second;
    int orders[] = {
        COMPARE(b->state, a->state),
        COMPARE(has_lost(b->lost), has_lost(a->lost)),
        COMPARE(a->step == NO_LABEL, b->step == NO_LABEL),
        COMPARE(a->step, b->step),
        COMPARE(b->step_time, a->step_time),
    };
    for (size_t index = 0; index < COUNT_OF(orders); index++) {
        if (orders[index] != 0)
            return orders[index];
    }
    return compare_places(first, second);
}

static void draw_the_rest(const struct snapshot *snapshot, const size_t *places, size_t count,
                          struct page *page)
{
    int64_t first_step = INT64_MAX;
    int64_t last_step = NO_LABEL;
    int64_t slowest = 0;
    for (size_t index = 0; index < count; index++) {
        const struct top_process *process = &snapshot->processes[places[index]];
        first_step = process->step == NO_LABEL ? first_step : MIN(first_step, process->step);
        last_step = MAX(last_step, process->step);
        slowest = MAX(slowest, process->step_time);
    }
    AUTO_BUFFER line = {0};
    buffer_printf(&line, "and %zu more", count);
    if (last_step == first_step)
        buffer_printf(&line, ", at step %lld", (long long)last_step);
    else if (last_step != NO_LABEL)
        buffer_printf(&line, ", at steps %lld..%lld", (long long)first_step, (long long)last_step);
    if (slowest > 0)
        buffer_printf(&line, ", with step times up to %s", format_duration(slowest).text);
    page_add_line(page, LINE_PLAIN, buffer_string(&line));
}

static void draw_processes(const struct snapshot *snapshot, size_t lines, struct page *page)
{
    size_t count = snapshot->process_count;
    AUTO_FREE size_t *places = calloc(count + 1, sizeof *places);
    if (!places) {
        page->text.failed = true;
        return;
    }
    bool has_ranks = false;
    bool has_jobs = false;
    for (size_t index = 0; index < count; index++) {
        const struct top_process *process = &snapshot->processes[places[index] = index];
        has_ranks |= process->rank != NO_LABEL;
        has_jobs |= !text_equal(buffer_text(&process->job), buffer_text(&snapshot->processes->job));
    }
    size_t shown = count < lines ? count : MAX(lines, 3U) - 2;
    shown = MIN(shown, count);
    qsort_r(places, count, sizeof *places, compare_by_concern, snapshot->processes);
    ARRAY_SORT(places, shown, compare_places);
    const struct grid_column columns[] = {
        {"job", 3, 8},      {"rank", 10, 0}, {"pid", has_ranks ? 2 : 10, 0},
        {"process", 1, 10}, {"step", 8, 0},  {"step time", 7, 0},
        {"GPU", 6, 0},      {"lost", 4, 0},  {"in", 9, 14},
        {"at", 5, 28},
    };
    CLEANUP(grid_free) struct grid grid = {columns, COUNT_OF(columns)};
    for (size_t index = 0; index < shown; index++)
        add_process_row(&grid, &snapshot->processes[places[index]], has_jobs);
    grid_draw(&grid, page);
    if (shown < count)
        draw_the_rest(snapshot, places + shown, count - shown, page);
}

/* ---- Spans ---- */

static void draw_spans(const struct snapshot *snapshot, size_t lines, struct page *page)
{
    const char *title =
        snapshot->has_spans_by_minute ? "busiest spans, by whole minutes" : "busiest spans";
    const struct grid_column columns[] = {
        {"share", 4, 0}, {"self", 3, 0}, {"count", 2, 0}, {"mean", 1, 0}, {title, 5, 16}};
    if (lines <= TABLE_LINES || snapshot->span_count == 0)
        return;
    CLEANUP(grid_free) struct grid grid = {columns, COUNT_OF(columns)};
    for (size_t index = 0; index < MIN(snapshot->span_count, lines - TABLE_LINES); index++) {
        const struct top_span *span = &snapshot->spans[index];
        struct short_text share =
            format_share((double)span->self / (double)MAX(snapshot->all_self, 1));
        struct cell cells[] = {cell_string(share.text), cell_number(CELL_DURATION, span->self),
                               cell_number(CELL_COUNT, span->count),
                               cell_number(CELL_DURATION, span->mean), kept_cell(&span->name)};
        grid_add_row(&grid, LINE_PLAIN, cells);
    }
    page_add_line(page, LINE_PLAIN, "");
    grid_draw(&grid, page);
}

/* ---- Functions ---- */

static size_t count_busiest(const struct functions *functions)
{
    size_t count = 0;
    while (count < MIN(functions->count, BUSIEST_FUNCTIONS) && functions->rows[count].self > 0)
        count++;
    return count;
}

static void add_function_row(struct grid *grid, const struct functions *functions,
                             const struct function_row *row)
{
    AUTO_BUFFER place = {0};
    AUTO_BUFFER call = {0};
    function_describe_place(&place, &row->frame);
    function_describe_call(&call, row);
    struct short_text share = format_share(functions_share(functions, row->self));
    struct short_text on_cpu = format_share(
        row->by_state[STATE_UNKNOWN] > 0 ? -1
                                         : (double)row->by_state[STATE_ON_CPU] / (double)row->self);
    struct cell cells[] = {cell_string(share.text),  cell_number(CELL_DURATION, row->self),
                           cell_string(on_cpu.text), cell_text(row->frame.function),
                           kept_cell(&place),        kept_cell(&call)};
    grid_add_row(grid, LINE_PLAIN, cells);
}

static void draw_functions(const struct functions *functions, size_t lines, struct page *page)
{
    static const struct grid_column columns[] = {
        {"share", 5, 0},         {"self", 1, 0},
        {"on CPU", 2, 0},        {"functions (estimated)", 6, 21},
        {"hottest line", 4, 24}, {"mostly in", 3, 16}};
    size_t count = count_busiest(functions);
    if (lines <= TABLE_LINES || count == 0)
        return;
    CLEANUP(grid_free) struct grid grid = {columns, COUNT_OF(columns)};
    for (size_t index = 0; index < MIN(count, lines - TABLE_LINES); index++)
        add_function_row(&grid, functions, &functions->rows[index]);
    page_add_line(page, LINE_PLAIN, "");
    grid_draw(&grid, page);
}

/* ---- The whole ---- */

static size_t lines_for(size_t rows)
{
    return rows > 0 ? TABLE_LINES + rows : 0;
}

static size_t lines_left(const struct page *page)
{
    return page->height - MIN(page->line_count, page->height);
}

void frame_draw(const struct snapshot *snapshot, const char *state, const char *problem,
                struct page *page)
{
    draw_heading(snapshot, state, page);
    draw_summary(snapshot, page);
    draw_problem(snapshot, problem, page);
    size_t lines = lines_left(page);
    size_t counts[] = {count_busiest(&snapshot->functions), snapshot->span_count};
    for (size_t index = 0; index < COUNT_OF(counts); index++) {
        if (lines >= LEAST_PROCESS_LINES + lines_for(LEAST_BUSIEST))
            lines -= lines_for(MIN(counts[index], LEAST_BUSIEST));
    }
    draw_processes(snapshot, lines, page);
    lines = lines_left(page);
    if (lines / 2 > TABLE_LINES)
        lines -= MIN(lines_for(snapshot->span_count), lines / 2);
    draw_functions(&snapshot->functions, lines, page);
    draw_spans(snapshot, lines_left(page), page);
}

/* ---- For programs ---- */

struct table frame_new_table(enum table_format format)
{
    static const char *const columns[] = {
        "ts",   "job",  "rank",           "pid",        "process", "step",     "step_time",
        "gpu",  "lost", "lost_uncounted", "state",      "span",    "span_dur", "function",
        "file", "line", "thread_state",   "system_call"};
    return table_new(format, columns, COUNT_OF(columns));
}

void frame_add_to_table(const struct snapshot *snapshot, struct table *table)
{
    for (size_t index = 0; index < snapshot->process_count; index++) {
        const struct top_process *process = &snapshot->processes[index];
        struct cell cells[] = {
            cell_number(CELL_INTEGER, snapshot->ts),
            kept_cell(&process->job),
            cell_label(process->rank),
            cell_label(process->pid),
            kept_cell(&process->name),
            cell_label(process->step),
            cell_number(process->step_time > 0 ? CELL_DURATION : CELL_NULL, process->step_time),
            {.kind = process->gpu_share >= 0 ? CELL_REAL : CELL_NULL, .real = process->gpu_share},
            cell_number(CELL_COUNT, process->lost.events),
            cell_number(CELL_BOOLEAN, process->lost.has_uncounted),
            cell_string(process_state_name(process->state)),
            kept_cell(&process->span),
            cell_number(process->span.size > 0 ? CELL_DURATION : CELL_NULL, process->span_age),
            cell_unless_empty(process->frame.function),
            cell_unless_empty(process->frame.file),
            cell_label(process->frame.line > 0 ? process->frame.line : NO_LABEL),
            cell_string(sample_state_name(process->thread_state)),
            cell_string(process->system_call.text),
        };
        table_add_row(table, cells);
    }
    table_flush(table);
}
