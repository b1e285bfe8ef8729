#include "client/profctl/cli/function_table.h"
#include "client/profctl/cli/table.h"
#include "client/profctl/commands/commands.h"
#include "client/profctl/control/view.h"

/* Past this share of one call to a package, as of `trainer.train()`, the user's functions say too
 * little. */
#define SHARE_THAT_HIDES 0.8

enum {
    USUAL_FUNCTIONS = 20
};

enum grouping {
    BY_SPAN,
    BY_FUNCTION,
    BY_INNERMOST,
    BY_ALL,
};

struct wishes {
    int by;
    int sort;      /* negative if it was not given */
    int64_t limit; /* 0 likewise */
    enum table_format format;
};

static bool sorts_only_functions(struct wishes wishes)
{
    return wishes.sort > SORT_BY_NAME;
}

/* ---- Spans ---- */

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
        say("where spans are thinned or only the outline is left, figures are by whole minutes or "
            "tens of them, "
            "and percentiles are within 7%%");
    if (statistics->has_stored_sums)
        say("percentiles are from stored histograms, and within 7%%; --exact reads every span");
}

static int print_spans(struct view *view, const struct statistics *statistics, struct wishes wishes)
{
    say_how_exact(statistics);
    return print_rows(statistics, &view->session.reader, wishes.format,
                      wishes.limit > 0 ? (size_t)wishes.limit : SIZE_MAX);
}

static int find_spans(struct view *view, struct wishes wishes, struct statistics *statistics)
{
    bool is_sorted = wishes.sort >= 0 && !sorts_only_functions(wishes);
    struct statistics_request request = {is_sorted ? (enum figure)wishes.sort : FIGURE_TOTAL,
                                         option_value(view->arguments, OPTION_EXACT) != NULL};
    return say_outcome(
        statistics_find(&view->session, &view->selection, request, statistics, &unsaid));
}

/* ---- Functions ---- */

static struct functions_request request_of(struct wishes wishes)
{
    return (struct functions_request){wishes.sort < 0 ? FIGURE_SELF : (enum figure)wishes.sort,
                                      .is_by_innermost = wishes.by == BY_INNERMOST};
}

static int print_functions(const struct functions *functions, struct wishes wishes)
{
    size_t usual = wishes.format == TABLE_ALIGNED ? USUAL_FUNCTIONS : SIZE_MAX;
    size_t limit = wishes.limit > 0 ? (size_t)wishes.limit : usual;
    if (wishes.format != TABLE_ALIGNED)
        return function_table_print_data(functions, wishes.format, limit);
    return function_table_print(
        functions, wishes.by == BY_INNERMOST ? "Innermost functions" : "Functions", limit);
}

static void say_what_is_left_out(const struct functions *functions)
{
    if (functions->idle > 0)
        say("functions' shares leave out %s of idle threads",
            format_duration(functions->idle).text);
    if (functions->profile.has_summary)
        say("where only the outline is left, samples are spread evenly within each minute");
}

static bool is_mostly_in_one_call(const struct functions *functions)
{
    for (size_t index = 0; index < functions->count; index++) {
        const struct function_row *row = &functions->rows[index];
        if (row->self > 0 && row->call.function_id != 0 &&
            code_kind_of(&row->call) != CODE_OF_PYTHON &&
            functions_share(functions, row->call_time) > SHARE_THAT_HIDES)
            return true;
    }
    return false;
}

/* ---- The command ---- */

static int show_functions(struct view *view, struct wishes wishes)
{
    struct reader *reader = &view->session.reader;
    {
        SQL_ROWS pin = reader_pin(reader);
        gaps_report_for(reader, &view->selection, &unsaid);
    }
    CLEANUP(functions_free) struct functions functions = {0};
    functions_find(reader, &view->selection, request_of(wishes), &functions);
    gaps_report_unread(reader, &view->selection, &unsaid);
    if (say_outcome(session_check(&view->session, &unsaid)) != 0)
        return EXIT_FAILURE;
    if (functions.profile.count == 0)
        say("there are no stack samples here; they are taken of Python, unless the rate is 0");
    say_what_is_left_out(&functions);
    return print_functions(&functions, wishes);
}

static int show_spans(struct view *view, struct wishes wishes)
{
    CLEANUP(statistics_free) struct statistics statistics = {0};
    if (find_spans(view, wishes, &statistics) != 0)
        return EXIT_FAILURE;
    return print_spans(view, &statistics, wishes);
}

/* What expired while the spans were read has been said already. */
static void find_functions_too(struct view *view, struct wishes wishes, struct functions *functions)
{
    struct reader *reader = &view->session.reader;
    reader->expired_while_read = 0;
    functions_find(reader, &view->selection, request_of(wishes), functions);
    if (reader->expired_while_read != 0)
        gaps_report_unread(reader, &view->selection, &unsaid);
    say_notices(&unsaid);
}

/* CSV and JSON hold one table. */
static int show_all(struct view *view, struct wishes wishes)
{
    struct reader *reader = &view->session.reader;
    CLEANUP(statistics_free) struct statistics statistics = {0};
    CLEANUP(functions_free) struct functions functions = {0};
    if (find_spans(view, wishes, &statistics) != 0)
        return EXIT_FAILURE;
    bool is_data = wishes.format != TABLE_ALIGNED;
    if (!is_data || statistics.count == 0)
        find_functions_too(view, wishes, &functions);
    if (is_data && functions.count > 0)
        say("there are no spans here; --by function gives the functions");
    if (is_data || functions.count == 0 || reader->sql.error)
        return print_spans(view, &statistics, wishes);
    say_what_is_left_out(&functions);
    if (statistics.count > 0 && print_spans(view, &statistics, wishes) != 0)
        return EXIT_FAILURE;
    fputs(statistics.count > 0 ? "\n" : "", stdout);
    int status = print_functions(&functions, wishes);
    if (status != 0 || !is_mostly_in_one_call(&functions))
        return status;
    wishes.by = BY_INNERMOST;
    functions_sum_again(reader, &view->selection, request_of(wishes), &functions);
    putchar('\n');
    return reader->sql.error ? 0 : print_functions(&functions, wishes);
}

static int stats(const struct arguments *arguments)
{
    bool filters_spans = arguments_have_any(arguments, TAKES(CATEGORY) | TAKES(MIN_DUR));
    struct wishes wishes = {filters_spans ? BY_SPAN : BY_ALL, -1, 0, arguments->format};
    if (option_integer(arguments, OPTION_LIMIT, 1, INT32_MAX, &wishes.limit) ||
        option_choice(arguments, OPTION_SORT, &wishes.sort) ||
        option_choice(arguments, OPTION_BY, &wishes.by))
        return EXIT_USAGE;
    if (filters_spans && wishes.by != BY_SPAN)
        return SAY_USAGE(
            "--category and --min-dur choose among spans; leave them out for functions");
    if (sorts_only_functions(wishes) && wishes.by == BY_SPAN)
        return SAY_USAGE("spans have no column %s; sort the functions by it, with --by function",
                         option_value(arguments, OPTION_SORT));
    if (sorts_only_functions(wishes) && wishes.by == BY_ALL && wishes.format != TABLE_ALIGNED)
        wishes.by = BY_FUNCTION;
    AUTO_VIEW view = {0};
    int status = view_open_named(&view, arguments);
    if (status != 0)
        return status;
    session_enable_sql(&view.session, &view.selection);
    launches_report_mixture(&view.session.reader, "the figures are", &unsaid);
    status = wishes.by == BY_ALL    ? show_all(&view, wishes)
             : wishes.by == BY_SPAN ? show_spans(&view, wishes)
                                    : show_functions(&view, wishes);
    return status != 0 ? status : view_check(&view);
}

const struct command command_stats = {
    .name = "stats",
    .operands = "[SESSION]...",
    .summary = "sum up the spans and the Python functions of a window",
    .description =
        "Gives count, total, self, mean, min, max, p50 and p99 for each name. A span counts with\n"
        "the part of it that is in the window, and self leaves out its children. Percentiles are\n"
        "exact for up to 4,096 spans of a name, and within 0.4% beyond. Past 2 million spans the\n"
        "stored statistics are used: percentiles are then within 7%, and the other figures are\n"
        "the same. --exact reads every span. --sort takes a column: figures go from the largest\n"
        "down, and name goes alphabetically.\n"
        "\n"
        "Then come your own functions, estimated from stack samples: self has the libraries that\n"
        "each called, and idle threads are left out. CSV and JSON have the spans, or what --by\n"
        "names. --by innermost gives libraries' functions rows of their own. Functions also sort\n"
        "by their time in a state: on_cpu, no_cpu, no_gil, blocked or idle.\n",
    .examples = "  profctl stats\n"
                "  profctl stats baseline --steps 100..110 --sort self --limit 10\n"
                "  profctl stats --last 5m --format csv\n"
                "  profctl stats --by function --format json\n",
    .options =
        TAKES(TABLE_FORMAT) | TAKES(BY) | TAKES(SORT) | TAKES(LIMIT) | TAKES(EXACT) | TAKES_READING,
    .most_operands = SIZE_MAX,
    .run = stats,
};
