#include "client/profctl/cli/diff_print.h"
#include "client/profctl/cli/window.h"
#include "client/profctl/commands/commands.h"
#include "client/profctl/control/view.h"

enum {
    USUAL_LIMIT = 10
};

struct side {
    struct arguments arguments; /* borrowed, with its own steps as --steps */
    struct window window;
};

static int parse_side(struct side *side, const struct arguments *arguments, enum option steps)
{
    side->arguments = *arguments;
    if (option_value(arguments, steps) && option_value(arguments, OPTION_STEPS))
        return SAY_USAGE(
            "give either --steps, which is for both sides, or --a-steps and --b-steps");
    if (option_value(arguments, steps))
        side->arguments.values[OPTION_STEPS] = arguments->values[steps];
    int status = window_parse_steps(arguments, steps, &side->window);
    return status != 0 ? status : window_parse(&side->arguments, &side->window);
}

static int check_sessions(const struct arguments *arguments, const struct words *named)
{
    if (named->count > 2)
        return SAY_USAGE("diff compares two; put the sessions of each side in a folder");
    if (named->count < 2 &&
        (!option_value(arguments, OPTION_A_STEPS) || !option_value(arguments, OPTION_B_STEPS)))
        return SAY_USAGE("name two sessions, or give both --a-steps and --b-steps for two windows "
                         "of one; see profctl diff --help");
    return 0;
}

static int add_side(struct diff *diff, char letter, struct side *side, struct view *view,
                    const char *wanted)
{
    view->needs.margins.first_steps = diff->warmup + 1;
    int status = view_open(view, &side->arguments, wanted);
    if (status == 0 && view->named.failed)
        status = SAY_FAILURE("out of memory");
    struct diff_input input = {view->named.data, &view->session, &view->selection, &side->window};
    status = status != 0 ? status : say_outcome(diff_add_side(diff, input, &unsaid));
    if (status == EXIT_FAILURE)
        say_more("that is side %c", letter);
    if (status == 0 && !diff_choose_steps(diff))
        return SAY_FAILURE("--warmup %lld leaves none of the steps of %c (%s); give fewer",
                           (long long)diff->warmup, letter, input.name);
    return status != 0 ? status : view_check(view);
}

static int run_diff(const struct arguments *arguments)
{
    struct side a = {0};
    struct side b = {0};
    AUTO_VIEW a_view = {0};
    AUTO_VIEW b_view = {0};
    CLEANUP(diff_free) struct diff diff = {.warmup = -1};
    int64_t limit = arguments->format == TABLE_ALIGNED ? USUAL_LIMIT : INT32_MAX;
    if (option_integer(arguments, OPTION_LIMIT, 1, INT32_MAX, &limit) ||
        option_integer(arguments, OPTION_WARMUP, 0, INT32_MAX, &diff.warmup) ||
        parse_side(&a, arguments, OPTION_A_STEPS) || parse_side(&b, arguments, OPTION_B_STEPS))
        return EXIT_USAGE;
    diff.most_parts = (size_t)limit;
    struct words named = {0};
    int status = arguments_sessions(arguments, 0, arguments->operands.count, &named);
    AUTO_FREE char **names = named.items;
    status = status != 0 ? status : check_sessions(arguments, &named);
    if (status == 0)
        status = add_side(&diff, 'A', &a, &a_view, named.count > 0 ? names[0] : NULL);
    if (status == 0)
        status = add_side(&diff, 'B', &b, &b_view, named.count == 2 ? names[1] : a_view.named.data);
    status = status != 0 ? status : say_outcome(diff_compare(&diff, &unsaid));
    return status != 0 ? status : diff_print(&diff, arguments->format, (size_t)limit);
}

const struct command command_diff = {
    .name = "diff",
    .operands = "[A [B]]",
    .summary = "show how two runs, or two windows of one, differ",
    .description =
        "Compares two sessions or folders, rank by rank, or two ranges of steps in one: the step\n"
        "time and the parts that add up to its change; libraries, versions, GPUs, threads and\n"
        "environment; and the Python functions, operations and kernels that changed most for each\n"
        "step. Warm-up is left out, and so are changes within the noise, which is their standard\n"
        "error. A window or filter applies to each side, and --limit to each section; a table\n"
        "shows 10 rows of each unless it is given.\n",
    .examples = "  profctl diff baseline slow\n"
                "  profctl diff monday/ tuesday/ --rank 3 --format json\n"
                "  profctl diff --a-steps 100..200 --b-steps 9000..9100\n",
    .options = TAKES(SESSIONS) | TAKES(TABLE_FORMAT) | TAKES(LIMIT) | TAKES(A_STEPS) |
               TAKES(B_STEPS) | TAKES(WARMUP) | TAKES_WINDOW | TAKES_PROCESSES | TAKES(CATEGORY) |
               TAKES(SKIP_UNREADABLE) | TAKES(DIR),
    .most_operands = SIZE_MAX,
    .run = run_diff,
};
