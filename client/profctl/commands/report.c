#include "client/web/report/report.h"
#include "client/formats/export/export.h"
#include "client/formats/files/output.h"
#include "client/profctl/commands/commands.h"
#include "client/profctl/control/export_command.h"

static int write_report(struct view *view, struct output *output)
{
    const struct selection *window = &view->selection;
    AUTO_BUFFER command = {0};
    export_command_begin(&command, view);
    AUTO_BUFFER stacks = {0};
    view_command_begin(&stacks, "stacks", view);
    struct report_commands commands = {buffer_string(&command), buffer_string(&stacks)};
    if (command.failed || stacks.failed)
        return SAY_FAILURE("out of memory");
    int result = report_write(&view->session, window, commands, &output->pending, &unsaid);
    if (say_outcome(result < 0 ? result : output_publish(output, &unsaid)) != 0)
        return EXIT_FAILURE;
    say("wrote %s: a report on %s, %s", output->shown_path,
        format_duration(window->to - window->from).text, format_size(output->file_size).text);
    return 0;
}

static int report(const struct arguments *arguments)
{
    const char *path = option_value(arguments, OPTION_OUTPUT);
    if (!path)
        return SAY_USAGE("say where to write: -o report.html, or -o - for standard output");
    if (say_outcome(file_name_check(path, &html_file, false, &unsaid)) != 0)
        return EXIT_USAGE;
    AUTO_OUTPUT output = {0};
    AUTO_VIEW view = {.needs.margins = DOCTOR_MARGINS};
    int status = say_outcome(output_create(&output, path, false, &unsaid));
    if (status == 0)
        status = view_open_named(&view, arguments);
    return status != 0 ? status : write_report(&view, &output);
}

const struct command command_report = {
    .name = "report",
    .operands = "[SESSION]... -o FILE",
    .summary = "write a page of findings, charts and tables",
    .description =
        "Writes one HTML file, under 5 MB, that needs no network: the doctor's findings and its\n"
        "account of the time, steps, ranks, operations, kernels, a flame graph, memory and GPU "
        "use.\n"
        "Dragging over a chart gives the command that exports that window.\n",
    .examples = "  profctl report -o report.html\n"
                "  profctl report recent --last 10m --job 881234 -o report.html\n"
                "  profctl report hosts/ --align -o job.html\n",
    .options = TAKES(OUTPUT) | TAKES_MANY | TAKES(DIR) | TAKES_WINDOW | TAKES_PROCESSES,
    .most_operands = SIZE_MAX,
    .run = report,
};
