#include "client/analysis/analysis.h"
#include "client/profctl/cli/gap_report.h"
#include "client/profctl/cli/table.h"
#include "client/profctl/commands/commands.h"
#include "client/profctl/control/export_command.h"
#include "client/profctl/control/view.h"
#include "common/json.h"

static void print_line(const char *label, struct text text)
{
    AUTO_BUFFER shown = {0};
    cell_append_shown(&shown, &(struct cell){.kind = CELL_TEXT, .text = text});
    printf("%s%s\n", label, buffer_string(&shown));
}

static void append_command(struct buffer *line, const struct finding *finding,
                           const struct view *view)
{
    export_command_begin(line, view);
    buffer_printf(line, " --from %s --to %s -o %s.json", format_ts(finding->window.from).text,
                  format_ts(finding->window.to).text, finding->kind);
}

static void print_finding(size_t number, struct finding *finding, const struct view *view)
{
    printf("%s%zu. %s", number > 1 ? "\n" : "", number, finding->kind);
    if (finding->cost > 0 && !finding->is_fatal)
        printf(" (costs about %s)", format_duration(finding->cost).text);
    print_line(": ", buffer_text(&finding->summary));
    for (const char *line = buffer_string(&finding->text); *line;) {
        size_t size = strcspn(line, "\n");
        printf("     %.*s\n", (int)size, line);
        line += size + (line[size] == '\n');
    }
    print_line("   Try: ", buffer_text(&finding->advice));
    AUTO_BUFFER command = {0};
    append_command(&command, finding, view);
    print_line("   See: ", buffer_text(&command));
}

static int print_csv(const struct findings *findings, const struct view *view)
{
    static const char *const columns[] = {"kind",     "summary", "fatal",  "cost",
                                          "evidence", "advice",  "command"};
    CLEANUP(table_free) struct table table = {0};
    if (table_begin(&table, TABLE_CSV, columns, COUNT_OF(columns)) != 0)
        return EXIT_FAILURE;
    for (size_t index = 0; index < findings->count; index++) {
        struct finding *finding = findings->items[index];
        AUTO_BUFFER evidence = {0};
        AUTO_BUFFER command = {0};
        buffer_printf(&evidence, "{%s}", buffer_string(&finding->json));
        append_command(&command, finding, view);
        struct cell cells[] = {cell_string(finding->kind),
                               cell_text(buffer_text(&finding->summary)),
                               cell_number(CELL_BOOLEAN, finding->is_fatal),
                               cell_number(CELL_DURATION, finding->cost),
                               cell_text(buffer_text(&evidence)),
                               cell_text(buffer_text(&finding->advice)),
                               cell_text(buffer_text(&command))};
        table_add_row(&table, cells);
    }
    return table_end(&table);
}

static void append_json(struct buffer *json, const struct finding *finding, const struct view *view)
{
    AUTO_BUFFER command = {0};
    append_command(&command, finding, view);
    buffer_printf(json, "\n{\"kind\":\"%s\",\"summary\":", finding->kind);
    json_append_string(json, buffer_text(&finding->summary));
    buffer_printf(json, ",\"fatal\":%s,\"cost\":%lld,\"evidence\":{",
                  finding->is_fatal ? "true" : "false", (long long)finding->cost);
    buffer_append(json, finding->json.data, finding->json.size);
    buffer_append_string(json, "},\"advice\":");
    json_append_string(json, buffer_text(&finding->advice));
    buffer_append_string(json, ",\"command\":");
    json_append_string(json, buffer_text(&command));
    buffer_append_byte(json, '}');
    json->failed |= command.failed || finding->json.failed;
}

static int print_json(const struct findings *findings, const struct view *view)
{
    AUTO_BUFFER json = {0};
    for (size_t index = 0; index < findings->count; index++) {
        buffer_append_string(&json, index > 0 ? "," : "");
        append_json(&json, findings->items[index], view);
    }
    if (json.failed)
        return SAY_FAILURE("out of memory");
    printf("[%s%s]\n", buffer_string(&json), findings->count > 0 ? "\n" : "");
    return 0;
}

static void print_no_findings(struct view *view, const struct findings *findings)
{
    struct sql *sql = &view->session.reader.sql;
    const struct selection *window = view_selection(view);
    struct short_text dur = format_duration(window->to - window->from);
    if (!SQL_INT(sql, 0, "SELECT 1 FROM processes")) {
        printf("Nothing to examine: no process was recorded in %s.\n", dur.text);
        return;
    }
    printf("No findings in %s.\n", dur.text);
    if (!SQL_INT(sql, 0, "SELECT 1 FROM steps"))
        puts(
            "There are no steps, so slow steps, waits for input, growing memory and stalls outside "
            "spans were not looked for.");
    else if (findings->lacks_memory_samples)
        puts("The steps are too few or too brief to tell whether resident memory grows.");
}

static int doctor(const struct arguments *arguments)
{
    enum table_format format = TABLE_ALIGNED;
    AUTO_VIEW view = {.needs.margins = DOCTOR_MARGINS};
    CLEANUP(findings_free) struct findings findings = {0};
    int status = table_format_of(arguments, &format);
    if (status == 0)
        status = view_open_named(&view, arguments);
    if (status != 0)
        return status;
    view_enable_sql(&view);
    AUTO_NOTICES(notices);
    doctor_run(&view.session, view_selection(&view), &findings, &notices);
    say_gaps(&view.session.reader, view_selection(&view), gaps_report_unread);
    if (view_check(&view) != 0)
        return EXIT_FAILURE;
    progress_clear();
    if (format != TABLE_ALIGNED)
        return (format == TABLE_JSON ? print_json : print_csv)(&findings, &view);
    if (findings.count == 0)
        print_no_findings(&view, &findings);
    for (size_t index = 0; index < findings.count; index++)
        print_finding(index + 1, findings.items[index], &view);
    return 0;
}

const struct command command_doctor = {
    .name = "doctor",
    .operands = "[SESSION]...",
    .summary = "find why a job is slow, hung or dead",
    .description =
        "Lists what is wrong in a window, in order of cost: first whatever ended or stopped the\n"
        "job, and then by the time that each wastes. Each finding has its evidence, what to try,\n"
        "and the command that exports a window which shows it. It exits with 0 whatever it "
        "finds.\n",
    .examples = "  profctl doctor\n"
                "  profctl doctor recent --last 10m --job 881234\n"
                "  profctl doctor hosts/ --format json\n",
    .options = TAKES(TABLE_FORMAT) | TAKES_MANY | TAKES(DIR) | TAKES_WINDOW | TAKES_PROCESSES,
    .most_operands = SIZE_MAX,
    .prefers_live = true,
    .run = doctor,
};
