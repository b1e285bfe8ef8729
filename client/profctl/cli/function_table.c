#include "client/profctl/cli/function_table.h"

#include "client/profctl/cli/grid.h"
#include "client/profctl/cli/messages.h"

#include <math.h>

static struct cell time_unless_none(int64_t time)
{
    return cell_number(time > 0 ? CELL_DURATION : CELL_NULL, time);
}

static void add_row(struct grid *grid, const struct functions *functions,
                    const struct function_row *row)
{
    AUTO_BUFFER place = {0};
    AUTO_BUFFER call = {0};
    function_describe_place(&place, &row->frame);
    function_describe_call(&call, row);
    struct short_text share = format_share(functions_share(functions, row->self));
    struct short_text parts[STATE_END];
    for (int state = STATE_ON_CPU; state < STATE_END; state++)
        parts[state] = format_share(
            row->by_state[state] > 0 ? (double)row->by_state[state] / (double)row->self : -1);
    struct cell cells[] = {
        cell_text(row->frame.function),
        cell_string(share.text),
        time_unless_none(row->self),
        time_unless_none(row->total),
        cell_string(parts[STATE_ON_CPU].text),
        cell_string(parts[STATE_WAITING_FOR_CPU].text),
        cell_string(parts[STATE_WAITING_FOR_GIL].text),
        cell_string(parts[STATE_BLOCKED].text),
        time_unless_none(row->idle),
        cell_text(buffer_text(&place)),
        cell_text(buffer_text(&call)),
    };
    grid_add_row(grid, LINE_PLAIN, cells);
}

int function_table_print(const struct functions *functions, const char *title, size_t limit)
{
    static const struct grid_column columns[] = {{"function", 0, 1},
                                                 {"share"},
                                                 {"self"},
                                                 {"total"},
                                                 {"on CPU"},
                                                 {"no CPU"},
                                                 {"no GIL"},
                                                 {"blocked"},
                                                 {"idle"},
                                                 {"hottest line", 0, 1},
                                                 {"there, mostly in", 0, 1}};
    CLEANUP(grid_free) struct grid grid = {columns, COUNT_OF(columns)};
    for (size_t index = 0; index < MIN(functions->count, limit); index++)
        add_row(&grid, functions, &functions->rows[index]);
    struct page page = {SIZE_MAX, SIZE_MAX};
    grid_draw(&grid, &page);
    progress_clear();
    int64_t samples = llround(functions->samples);
    printf("%s, estimated from %s stack %s\n%s", title, format_count(samples).text,
           plural(samples, "sample", "samples"), buffer_string(&page.text));
    if (functions->count > limit)
        printf("and %zu more; --limit %zu shows all\n", functions->count - limit, functions->count);
    bool has_failed = page.text.failed;
    buffer_free(&page.text);
    return has_failed ? SAY_FAILURE("out of memory") : 0;
}

static void add_data_row(struct table *table, const struct functions *functions,
                         const struct function_row *row)
{
    struct cell cells[] = {
        cell_text(row->frame.function),
        cell_text(row->frame.file),
        cell_label(row->frame.line > 0 ? row->frame.line : NO_LABEL),
        cell_number(CELL_BOOLEAN, row->frame.is_users),
        cell_number(CELL_COUNT, llround(row->samples)),
        {CELL_REAL, .real = round(1e6 * functions_share(functions, row->self)) / 1e6},
        cell_number(CELL_DURATION, row->self),
        cell_number(CELL_DURATION, row->total),
        cell_number(CELL_DURATION, row->by_state[STATE_ON_CPU]),
        cell_number(CELL_DURATION, row->by_state[STATE_WAITING_FOR_CPU]),
        cell_number(CELL_DURATION, row->by_state[STATE_WAITING_FOR_GIL]),
        cell_number(CELL_DURATION, row->by_state[STATE_BLOCKED]),
        cell_number(CELL_DURATION, row->idle),
        cell_number(CELL_DURATION, row->line_time),
        cell_unless_empty(row->call.function),
        cell_unless_empty(row->call.file),
        cell_string(row->system_call.text),
    };
    table_add_row(table, cells);
}

int function_table_print_data(const struct functions *functions, enum table_format format,
                              size_t limit)
{
    static const char *const columns[] = {
        "function", "file",      "line",   "is_users",        "samples",         "share",
        "self",     "total",     "on_cpu", "waiting_for_cpu", "waiting_for_gil", "blocked",
        "idle",     "line_time", "call",   "call_file",       "system_call"};
    AUTO_TABLE table = table_new(format, columns, COUNT_OF(columns));
    for (size_t index = 0; index < MIN(functions->count, limit); index++)
        add_data_row(&table, functions, &functions->rows[index]);
    return table_end(&table);
}
