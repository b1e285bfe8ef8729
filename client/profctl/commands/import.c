#include "client/profctl/commands/commands.h"

#include "client/formats/export/export.h"
#include "client/formats/import/import.h"
#include "schema/session/session_file.h"

static int import(const struct arguments *arguments)
{
    const char *path = option_value(arguments, OPTION_SESSION_OUTPUT);
    if (path && say_outcome(file_name_check(path, &sqlite_format.file, false, &unsaid)))
        return EXIT_USAGE;
    if (!path || !ends_with(path, SESSION_SUFFIX))
        return SAY_USAGE("say where to write the session, with a name such as -o imported.db");
    struct import_totals totals;
    int status = say_outcome(import_files(arguments->operands.items, path, &totals, &unsaid));
    if (status == 0)
        say("wrote %s: %s %s from %s %s over %s, %s", path, format_count(totals.events).text,
            plural(totals.events, "event", "events"), format_count(totals.processes).text,
            plural(totals.processes, "process", "processes"),
            format_duration(totals.end_ts - totals.start_ts).text, format_size(totals.size).text);
    return status;
}

const struct command command_import = {
    .name = "import",
    .operands = "FILE... -o OUT.db",
    .summary = "make a session from other tools' traces",
    .description =
        "Makes a session from Chrome trace JSON, as PyTorch, MXNet, TensorFlow, JAX and others\n"
        "write it: plain, gzipped or zstd. A FILE may be a folder, or - for standard input.\n"
        "It repairs what is broken, counts what it skips, and needs no daemon.\n",
    .examples =
        "  profctl import trace.json.gz -o trace.db\n"
        "  profctl import ranks/ -o job.db && profctl export job.db --rank 3 -o rank3.json\n",
    .options = TAKES(SESSION_OUTPUT),
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .run = import,
};
