#include "client/web/report/report.h"
#include "client/analysis/doctor/doctor.h"
#include "client/formats/files/file_type.h"
#include "client/formats/files/output.h"
#include "client/profctl/cli/messages.h"
#include "client/profctl/commands/commands.h"
#include "common/redact.h"

static void gather(struct report *report)
{
    data_open(&report->data, NULL, '{');
    report_add_heading(report);
    report_add_spans(report);
    report_add_series(report);
    report_add_gpus(report);
    report_add_findings(report);
    report_add_missing(report);
    data_close(&report->data, '}');
    sql_check_memory(&report->reader->sql, !report->data.failed);
}

static int write_report(struct view *view, struct output *output)
{
    const struct selection *window = &view->session.reader.selection;
    struct report report = {view, &view->session.reader, .from = window->from, .to = window->to};
    gather(&report);
    buffer_append_string(&output->pending, report_page[0]);
    redact(&output->pending, buffer_text(&report.data), FORM_JSON);
    buffer_append_string(&output->pending, report_page[1]);
    buffer_free(&report.data);
    if (view_check(view) != 0 || output_commit(output) != 0)
        return EXIT_FAILURE;
    say("wrote %s: a report on %s, %s", output->shown_path,
        format_duration(report.to - report.from).text, format_size(output->file_size).text);
    return 0;
}

static int report(const struct arguments *arguments)
{
    const char *path = option_value(arguments, OPTION_OUTPUT);
    if (!path)
        return SAY_USAGE("say where to write: -o report.html, or -o - for standard output");
    if (file_type_check(path, FILE_HTML, false) != 0)
        return EXIT_USAGE;
    AUTO_OUTPUT output = {0};
    AUTO_VIEW view = {.needs.margins = DOCTOR_MARGINS};
    int status = output_open(&output, path, false);
    if (status == 0)
        status = view_open_named(&view, arguments);
    if (status != 0)
        return status;
    view_enable_sql(&view);
    return write_report(&view, &output);
}

const struct command command_report = {
    .name = "report",
    .operands = "[SESSION]... -o FILE",
    .summary = "write a page of findings, charts and tables",
    .description =
        "Writes one HTML file, under 5 MB, that needs no network: the doctor's findings, step\n"
        "time and where it goes, ranks, operations, kernels, a flame graph, memory and GPU use.\n"
        "Dragging over a chart gives the command that exports that window.\n",
    .examples = "  profctl report -o report.html\n"
                "  profctl report recent --last 10m --job 881234 -o report.html\n"
                "  profctl report hosts/ --align -o job.html\n",
    .options = TAKES(OUTPUT) | TAKES_MANY | TAKES(DIR) | TAKES_WINDOW | TAKES_PROCESSES,
    .most_operands = SIZE_MAX,
    .run = report,
};
