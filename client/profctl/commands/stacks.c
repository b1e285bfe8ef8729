#include "client/profctl/cli/table.h"
#include "client/profctl/commands/commands.h"
#include "client/profctl/control/view.h"

static void add_row(void *context, const struct stack_span *span)
{
    struct table *table = context;
    const struct event *event = span->event;
    bool is_aligned = table->format == TABLE_ALIGNED;
    AUTO_BUFFER name = {0};
    buffer_printf(&name, "%*s", is_aligned ? 2 * (int)CLAMP(event->depth, 0, 20) : 0, "");
    buffer_append(&name, span->name->text.data, span->name->text.size);
    struct cell cells[] = {
        cell_label(span->pid),
        cell_label(span->rank),
        cell_text(span->process),
        cell_label(span->tid),
        cell_text(span->thread),
        cell_label(span->step),
        cell_number(CELL_INTEGER, event->depth),
        cell_text(buffer_text(&name)),
        cell_text(span->name->category),
        cell_number(CELL_DURATION, span->dur),
        cell_number(CELL_BOOLEAN, (event->flags & EVENT_START_UNKNOWN) != 0),
        event->arg_count > 0 || !is_aligned ? cell_text(span->args) : (struct cell){0},
        cell_unless_empty(span->host),
    };
    table_add_row(table, cells);
}

static int print_stacks(struct view *view, int64_t moment, bool shows_endings)
{
    static const char *const columns[] = {"pid",           "rank",  "process", "tid",      "thread",
                                          "step",          "depth", "name",    "category", "dur",
                                          "start_unknown", "args",  "host"};
    enum table_format format = view->arguments->format;
    bool shows_host = view->session.reader.members || format != TABLE_ALIGNED;
    AUTO_TABLE table = table_new(format, columns, COUNT_OF(columns) - !shows_host);
    struct stacks_request request = {moment, shows_endings, add_row, &table};
    if (say_outcome(stacks_find(&view->session, &view->selection, &request, &unsaid)) != 0)
        return EXIT_FAILURE;
    if (table.row_count == 0)
        say("no thread is inside a span");
    return table_end(&table);
}

/* A single time that was typed is the moment; of a whole window, its end is. */
static int64_t moment_of(const struct arguments *arguments, const struct selection *window)
{
    if (option_value(arguments, OPTION_AT) || option_value(arguments, OPTION_AROUND) ||
        (option_value(arguments, OPTION_FROM) && !option_value(arguments, OPTION_TO)))
        return window->from;
    if (option_value(arguments, OPTION_STEPS))
        return MAX(window->to - 1, window->from);
    return window->to;
}

static int show_stacks(const struct arguments *arguments)
{
    AUTO_VIEW view = {.wants_a_moment = true};
    int status = view_open_named(&view, arguments);
    if (status != 0)
        return status;
    struct session *session = &view.session;
    bool has_time = arguments_have_any(arguments, TAKES_WINDOW | TAKES(AT));
    bool shows_endings = !view_is_live(&view) && !has_time;
    if (shows_endings)
        say(session->reader.members
                ? "the %s have stopped; this is where each process was when it or its session ended"
                : "session %s has stopped; this is where each process was when it or the session "
                  "ended",
            session->summary.name);
    int64_t moment = moment_of(arguments, &view.selection);
    struct selection instant = selection_at(&view.selection, moment - !has_time, moment + has_time);
    gaps_report_for(&session->reader, &instant, &unsaid);
    say_notices(&unsaid);
    return print_stacks(&view, moment, shows_endings);
}

const struct command command_stacks = {
    .name = "stacks",
    .operands = "[SESSION]...",
    .summary = "show what each thread is inside, and for how long",
    .description =
        "Shows the spans that each thread is inside, outermost first, with how long it has been\n"
        "in each. With --at or --around it shows that moment, and with another window its end.\n"
        "With `start_unknown`, a span began before the recording, and is older than it shows.\n",
    .examples = "  profctl stacks\n"
                "  profctl stacks recent --job 881234\n"
                "  profctl stacks recent --at 03:12:40 --format json\n",
    .options = TAKES(AT) | TAKES(TABLE_FORMAT) | TAKES_MANY | TAKES(DIR) |
               (TAKES_WINDOW & ~TAKES(WIDTH)) | TAKES_PROCESSES,
    .most_operands = SIZE_MAX,
    .prefers_live = true,
    .run = show_stacks,
};
