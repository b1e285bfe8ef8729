#include "client/profctl/commands/commands.h"
#include "client/profctl/control/export_options.h"
#include "client/profctl/control/view.h"

#include <ctype.h>
#include <sys/stat.h>

/* At once, so that a script can start on one file while the next is being written. */
static void print_file(struct export_result *result)
{
    say_notices(&unsaid);
    say_exported(result);
    puts(result->path);
    fflush(stdout);
}

static bool parse_step_count(const char *text, int64_t *count)
{
    if (!ends_with(text, "steps") && !ends_with(text, "step"))
        return false;
    AUTO_FREE char *number = strndup(text, (size_t)(strstr(text, "step") - text));
    return number && parse_integer(number, count) == 0;
}

/* Durations come before sizes, so that 10m is minutes and 10M is mebibytes. */
static int parse_split(const char *text, struct series_request *request)
{
    bool has_unit = isalpha((unsigned char)text[strlen(text) - 1]);
    if (parse_step_count(text, &request->amount))
        request->unit = SPLIT_BY_STEPS;
    else if (parse_duration(text, &request->amount) == 0)
        request->unit = SPLIT_BY_TIME;
    else if (parse_size(text, &request->amount) == 0)
        request->unit = SPLIT_BY_SIZE;
    if (has_unit && request->amount > 0)
        return 0;
    return SAY_USAGE("--split '%s' does not say how much goes into a file; give a time, steps or a "
                     "size, such as 10s, 100steps or 200M",
                     text);
}

/* Before any long work. */
static int check_first_file(const struct series_request *request)
{
    struct stat existing;
    if (strcmp(request->path, "-") == 0 || ends_with(request->path, "/") ||
        (stat(request->path, &existing) == 0 && !S_ISREG(existing.st_mode)))
        return SAY_USAGE("--split needs a file's name to number; give one such as -o trace.json");
    AUTO_BUFFER path = {0};
    AUTO_OUTPUT output = {0};
    file_name_append_numbered(&path, request->path, 1);
    return say_outcome(
        output_create(&output, buffer_string(&path), request->format->file.is_database, &unsaid));
}

static int export_as_series(const struct arguments *arguments)
{
    struct series_request request = {.path = option_value(arguments, OPTION_OUTPUT),
                                     .on_file = print_file};
    if (parse_split(option_value(arguments, OPTION_SPLIT), &request) != 0 ||
        export_choose_format(arguments, &request.format) != 0 ||
        export_choose_states(arguments, request.format, &request.states) != 0)
        return EXIT_USAGE;
    AUTO_VIEW view = {.needs.is_for_trace =
                          !request.format->file.is_database && request.unit != SPLIT_BY_STEPS};
    int status = check_first_file(&request);
    if (status == 0)
        status = view_open_named(&view, arguments);
    if (status != 0)
        return status;
    return say_outcome(export_series(&view.session, &view.selection, &request, &unsaid));
}

static int export_per_rank(const struct arguments *arguments, const char *folder)
{
    const char *format = option_value(arguments, OPTION_TRACE_FORMAT);
    if (option_value(arguments, OPTION_OUTPUT) || option_value(arguments, OPTION_SPLIT))
        return SAY_USAGE(
            "--per-rank names its own files, one for each rank; leave out -o and --split");
    if (format && strcmp(format, chrome_format.name) != 0)
        return SAY_USAGE("HolisticTraceAnalysis reads only JSON; for another format, export each "
                         "rank with --rank N -o FILE");
    unsigned states = 0;
    if (export_choose_states(arguments, &chrome_format, &states) != 0)
        return EXIT_USAGE;
    AUTO_VIEW view = {.needs.is_for_trace = true};
    int status = view_open_named(&view, arguments);
    if (status != 0)
        return status;
    return say_outcome(export_ranks(&view.session, &view.selection, folder, print_file, &unsaid));
}

static int export(const struct arguments *arguments)
{
    const char *folder = option_value(arguments, OPTION_PER_RANK);
    bool is_dry_run = option_value(arguments, OPTION_DRY_RUN) != NULL;
    if (is_dry_run && (folder || option_value(arguments, OPTION_SPLIT)))
        return SAY_USAGE("--dry-run checks one file; leave out --per-rank and --split");
    if (folder)
        return export_per_rank(arguments, folder);
    if (option_value(arguments, OPTION_SPLIT))
        return export_as_series(arguments);
    const struct export_format *format = NULL;
    AUTO_OUTPUT output = {0};
    AUTO_VIEW view = {0};
    int status = export_prepare(arguments, &format, &output);
    if (status != 0 || is_dry_run)
        return status;
    view.needs.is_for_trace = !format->file.is_database;
    status = view_open_named(&view, arguments);
    return status != 0 ? status : export_and_say(&view, format, &output);
}

const struct command command_export = {
    .name = "export",
    .operands = "[SESSION]... -o FILE",
    .summary = "write a window as a trace, a profile of its stacks, or plain SQLite",
    .description =
        "Writes any window of a live or stopped session as a complete Chrome trace, which\n"
        "Perfetto and chrome://tracing open. A FILE that ends in .pftrace gets Perfetto's own,\n"
        "smaller format, one in .gz is compressed, and one in .db or .sqlite gets ordinary SQLite\n"
        "tables. One in .folded, for flame graphs, or in .pprof gets the stack samples, summed by\n"
        "wall time. A STATE is on_cpu, waiting_for_cpu, blocked, waiting_for_gil or unknown.\n"
        "Each file appears whole or not at all. --split and --per-rank print their files.\n",
    .examples = "  profctl export -o trace.json\n"
                "  profctl export baseline --steps 100..110 -o slow.json.gz\n"
                "  profctl export --around 03:12:40 --width 1m --rank 0 -o stall.json\n"
                "  profctl export --last 30s --category model --min-dur 50us -o - | wc -c\n"
                "  profctl export hosts/ --align --steps 100..110 -o job.pftrace\n"
                "  profctl export --last 5m --state on_cpu -o stacks.folded\n"
                "  profctl export --rank 0 -o stacks.pprof\n"
                "  profctl export --split 100steps -o run.pftrace\n"
                "  profctl export --steps 100..110 --per-rank traces\n"
                "  profctl export --from +10s --to +20s --format sqlite -o window.db\n",
    .options = TAKES(OUTPUT) | TAKES(TRACE_FORMAT) | TAKES(SPLIT) | TAKES(PER_RANK) |
               TAKES(DRY_RUN) | TAKES(STATE) | TAKES_READING,
    .most_operands = SIZE_MAX,
    .run = export,
};
