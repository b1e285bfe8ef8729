#include "client/profctl/cli/table.h"
#include "client/profctl/commands/commands.h"
#include "client/profctl/control/view.h"

static int print_rows(const struct statistics *statistics, struct reader *reader,
                      enum table_format format, size_t limit)
{
    static const char *const columns[] = {"name", "category", "count", "total", "self",
                                          "mean", "min",      "max",   "p50",   "p99"};
    AUTO_TABLE table = table_new(format, columns, COUNT_OF(columns));
    for (size_t index = 0; statistics->rows && index < MIN(statistics->count, limit); index++) {
        const struct statistics_row *row = &statistics->rows[index];
        const struct name *name = reader_name(reader, row->name_id);
        struct cell cells[COUNT_OF(columns)] = {cell_text(name->text), cell_text(name->category)};
        for (size_t figure = 0; figure < FIGURES; figure++)
            cells[2 + figure] = cell_number(figure == FIGURE_COUNT ? CELL_COUNT : CELL_DURATION,
                                            row->figures[figure]);
        if (!row->has_percentiles)
            cells[2 + FIGURE_P50].kind = cells[2 + FIGURE_P99].kind = CELL_NULL;
        table_add_row(&table, cells);
    }
    return reader->sql.error ? 0 : table_end(&table);
}

static void say_how_exact(const struct statistics *statistics)
{
    if (statistics->has_outline)
        say("where only the outline is left, figures are by whole minutes, and percentiles are "
            "within 7%%");
    if (statistics->has_stored_sums)
        say("percentiles are from stored histograms, and within 7%%; --exact reads every span");
}

static int stats(const struct arguments *arguments)
{
    int64_t limit = INT64_MAX;
    int sort = FIGURE_TOTAL;
    if (option_integer(arguments, OPTION_LIMIT, 1, INT32_MAX, &limit) ||
        option_choice(arguments, OPTION_SORT, &sort))
        return EXIT_USAGE;
    AUTO_VIEW view = {0};
    int status = view_open_named(&view, arguments);
    if (status != 0)
        return status;
    struct statistics_request request = {(enum figure)sort,
                                         option_value(arguments, OPTION_EXACT) != NULL};
    CLEANUP(statistics_free) struct statistics statistics = {0};
    if (say_outcome(
            statistics_find(&view.session, &view.selection, request, &statistics, &unsaid)) != 0)
        return EXIT_FAILURE;
    say_how_exact(&statistics);
    status = print_rows(&statistics, &view.session.reader, arguments->format, (size_t)limit);
    return status != 0 ? status : view_check(&view);
}

const struct command command_stats = {
    .name = "stats",
    .operands = "[SESSION]...",
    .summary = "sum up the spans of a window by name",
    .description =
        "Gives count, total, self, mean, min, max, p50 and p99 for each name. A span counts with\n"
        "the part of it that is in the window, and self leaves out its children. Percentiles are\n"
        "exact for up to 4,096 spans of a name, and within 0.4% beyond. Past 2 million spans the\n"
        "stored statistics are used: percentiles are then within 7%, and the other figures are\n"
        "the same. --exact reads every span. --sort takes a column: figures go from the largest\n"
        "down, and name goes alphabetically.\n",
    .examples = "  profctl stats\n"
                "  profctl stats baseline --steps 100..110 --sort self --limit 10\n"
                "  profctl stats --last 5m --format csv\n",
    .options = TAKES(TABLE_FORMAT) | TAKES(SORT) | TAKES(LIMIT) | TAKES(EXACT) | TAKES_READING,
    .most_operands = SIZE_MAX,
    .run = stats,
};
