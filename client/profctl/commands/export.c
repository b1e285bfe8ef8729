#include "client/formats/export/export.h"
#include "client/profctl/cli/messages.h"
#include "client/profctl/commands/commands.h"

static int export(const struct arguments *arguments)
{
    const char *folder = option_value(arguments, OPTION_PER_RANK);
    bool is_dry_run = option_value(arguments, OPTION_DRY_RUN) != NULL;
    if (is_dry_run && (folder || option_value(arguments, OPTION_SPLIT)))
        return SAY_USAGE("--dry-run checks one file; leave out --per-rank and --split");
    if (folder)
        return export_ranks(arguments, folder);
    if (option_value(arguments, OPTION_SPLIT))
        return export_series(arguments);
    enum export_format format = EXPORT_CHROME;
    AUTO_OUTPUT output = {0};
    AUTO_VIEW view = {0};
    int status = export_prepare(arguments, &format, &output);
    if (status != 0 || is_dry_run)
        return status;
    view.needs.is_for_trace = format != EXPORT_SQLITE;
    status = view_open_named(&view, arguments);
    return status == 0 ? export_view(&view, format, &output) : status;
}

const struct command command_export = {
    .name = "export",
    .operands = "[SESSION]... -o FILE",
    .summary = "write a window as a Chrome or Perfetto trace, or plain SQLite",
    .description =
        "Writes any window of a live or stopped session as a complete Chrome trace, which\n"
        "Perfetto and chrome://tracing open. A FILE that ends in .pftrace gets Perfetto's own,\n"
        "smaller format, one in .gz is compressed, and one in .db or .sqlite gets ordinary SQLite\n"
        "tables. Each file appears whole or not at all. --split and --per-rank print their "
        "files.\n",
    .examples = "  profctl export -o trace.json\n"
                "  profctl export baseline --steps 100..110 -o slow.json.gz\n"
                "  profctl export --around 03:12:40 --width 1m --rank 0 -o stall.json\n"
                "  profctl export --last 30s --category model --min-dur 50us -o - | wc -c\n"
                "  profctl export hosts/ --align --steps 100..110 -o job.pftrace\n"
                "  profctl export --split 100steps -o run.pftrace\n"
                "  profctl export --steps 100..110 --per-rank traces\n"
                "  profctl export --from +10s --to +20s --format sqlite -o window.db\n",
    .options = TAKES(OUTPUT) | TAKES(TRACE_FORMAT) | TAKES(SPLIT) | TAKES(PER_RANK) |
               TAKES(DRY_RUN) | TAKES_READING,
    .most_operands = SIZE_MAX,
    .run = export,
};
