#include "client/analysis/diff/diff.h"

#include "client/profctl/cli/messages.h"
#include "client/profctl/commands/commands.h"

enum {
    USUAL_LIMIT = 10
};

static void diff_free(struct diff *diff)
{
    side_free(&diff->sides[0]);
    side_free(&diff->sides[1]);
    free(diff->pairs);
    diff_free_rows(diff);
}

static void words_free(struct words *words)
{
    free(words->items);
}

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

static int open_sides(struct diff *diff, const struct words *named)
{
    const char *wanted = named->count > 0 ? named->items[0] : NULL;
    for (struct side *side = diff->sides; side < diff->sides + 2; side++) {
        int status = side_open(diff, side, wanted);
        if (status == EXIT_FAILURE)
            say_more("that is side %c", side->letter);
        status = status != 0 ? status : side_choose_steps(diff, side);
        if (status != 0)
            return status;
        wanted = named->count == 2 ? named->items[1] : side->view.named.data;
    }
    return 0;
}

static int compare_sides(struct diff *diff)
{
    bool a_has_steps = diff->sides[0].step_count > 0;
    bool b_has_steps = diff->sides[1].step_count > 0;
    diff->is_by_step = a_has_steps && b_has_steps;
    if (!diff->is_by_step)
        diff_note(diff, "%s no whole steps, so totals are compared, and their noise is unknown.",
                  a_has_steps   ? "B has"
                  : b_has_steps ? "A has"
                                : "A and B have");
    for (struct side *side = diff->sides; side < diff->sides + 2; side++) {
        side_measure(diff, side);
        side_find_facts(diff, side);
        if (view_check(&side->view) != 0)
            return EXIT_FAILURE;
        reader_shed_memory(&side->view.session.reader);
    }
    if (!diff->has_failed) {
        diff_pair_ranks(diff);
        diff_compare_timings(diff);
        diff_compare_facts(diff);
        diff_sort_rows(diff);
    }
    return diff->has_failed ? SAY_FAILURE("out of memory") : 0;
}

static int run_diff(const struct arguments *arguments)
{
    CLEANUP(diff_free)
    struct diff diff = {.sides = {{.letter = 'A'}, {.letter = 'B'}}, .warmup = -1};
    CLEANUP(words_free) struct words named = {0};
    enum table_format format = TABLE_ALIGNED;
    if (table_format_of(arguments, &format))
        return EXIT_USAGE;
    int64_t limit = format == TABLE_ALIGNED ? USUAL_LIMIT : INT32_MAX;
    if (option_integer(arguments, OPTION_LIMIT, 1, INT32_MAX, &limit) ||
        option_integer(arguments, OPTION_WARMUP, 0, INT32_MAX, &diff.warmup) ||
        parse_side(&diff.sides[0], arguments, OPTION_A_STEPS) ||
        parse_side(&diff.sides[1], arguments, OPTION_B_STEPS))
        return EXIT_USAGE;
    int status = arguments_sessions(arguments, 0, arguments->operands.count, &named);
    status = status != 0 ? status : check_sessions(arguments, &named);
    status = status != 0 ? status : open_sides(&diff, &named);
    status = status != 0 ? status : compare_sides(&diff);
    if (status != 0)
        return status;
    return format == TABLE_ALIGNED ? diff_print_for_reading(&diff, (size_t)limit)
                                   : diff_print_as_data(&diff, format, (size_t)limit);
}

const struct command command_diff = {
    .name = "diff",
    .operands = "[A [B]]",
    .summary = "show how two runs, or two windows of one, differ",
    .description =
        "Compares two sessions or folders, rank by rank, or two ranges of steps in one: the step\n"
        "time, libraries, versions, GPUs, threads and environment, and the operations and kernels\n"
        "that changed most for each step. Warm-up is left out, and so are changes within the\n"
        "noise, which is their standard error. A window or filter applies to each side, and\n"
        "--limit to each section; a table shows 10 rows of each unless it is given.\n",
    .examples = "  profctl diff baseline slow\n"
                "  profctl diff monday/ tuesday/ --rank 3 --format json\n"
                "  profctl diff --a-steps 100..200 --b-steps 9000..9100\n",
    .options = TAKES(SESSIONS) | TAKES(TABLE_FORMAT) | TAKES(LIMIT) | TAKES(A_STEPS) |
               TAKES(B_STEPS) | TAKES(WARMUP) | TAKES_WINDOW | TAKES_PROCESSES | TAKES(CATEGORY) |
               TAKES(SKIP_UNREADABLE) | TAKES(DIR),
    .most_operands = SIZE_MAX,
    .run = run_diff,
};
