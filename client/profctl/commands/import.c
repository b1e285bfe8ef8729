#include "client/profctl/commands/commands.h"

#include "client/formats/files/file_type.h"
#include "client/formats/files/output.h"
#include "client/formats/import/import.h"
#include "client/formats/import/sources.h"
#include "common/units.h"
#include "schema/session/session_file.h"
#include "schema/sqlite/nameless_database.h"

#include <errno.h>
#include <libgen.h>
#include <unistd.h>

/* Each table takes a page at least, which in a small session is most of the file. */
#define SMALL_INPUT_BYTES (16 * MIB)

enum {
    SMALL_PAGE_SIZE = 1024
};

static int import_all(struct import *import, const struct sources *sources, struct sql *sql)
{
    size_t imported = 0;
    for (size_t index = 0; index < sources->count && !sql->error; index++) {
        const struct source *source = &sources->items[index];
        const char *shown = strcmp(source->path, "-") == 0 ? "standard input" : source->path;
        struct tally tally = {0};
        struct failure failure;
        int result = import_file(import, source->path, &tally, &failure);
        if (result == -EINVAL && source->is_from_folder)
            say("left out %s: %s", shown, failure.message);
        else if (result < 0 && !sql->error)
            return SAY_FAILURE("cannot import %s: %s", shown, failure.message);
        else if (!sql->error)
            tally_report(&tally, shown);
        imported += result == 0;
    }
    return imported > 0 || sql->error ? 0 : SAY_FAILURE("there is no trace to import");
}

static int write_session(struct output *output, const struct sources *sources)
{
    CLEANUP(sql_close) struct sql sql;
    sql_init(&sql, NULL);
    nameless_database_connect(&sql, output->file);
    if (sources->bytes < SMALL_INPUT_BYTES)
        sql_set_pragma(&sql, "page_size", SMALL_PAGE_SIZE);
    AUTO_FREE char *target = strdup(output->target);
    CLEANUP(import_free)
    struct import *import = target ? import_begin(&sql, dirname(target)) : NULL;
    if (!import)
        return SAY_FAILURE("out of memory");
    if (import_all(import, sources, &sql) != 0)
        return EXIT_FAILURE;
    AUTO_BUFFER name = {0};
    struct import_totals totals =
        import_finish(import, session_name_of_file(&name, output->target, "imported"));
    if (!sql.error && fsync(output->file) < 0)
        sql_fail(&sql, -errno, "%m");
    if (sql.error)
        return SAY_FAILURE("cannot write %s: %s; it is as it was", output->shown_path,
                           sql.failure.message);
    if (output_commit(output) != 0)
        return EXIT_FAILURE;
    say("wrote %s: %s %s from %s %s over %s, %s", output->shown_path,
        format_count(totals.events).text, plural(totals.events, "event", "events"),
        format_count(totals.processes).text, plural(totals.processes, "process", "processes"),
        format_duration(totals.end_ts - totals.start_ts).text, format_size(output->file_size).text);
    return 0;
}

static int import(const struct arguments *arguments)
{
    const char *path = option_value(arguments, OPTION_SESSION_OUTPUT);
    if (path && file_type_check(path, FILE_SQLITE, false) != 0)
        return EXIT_USAGE;
    if (!path || !ends_with(path, SESSION_SUFFIX))
        return SAY_USAGE("say where to write the session, with a name such as -o imported.db");
    AUTO_SOURCES sources = {0};
    AUTO_OUTPUT output = {0};
    int status = sources_list(&sources, arguments->operands.items);
    if (status == 0)
        status = output_open(&output, path, true);
    return status != 0 ? status : write_session(&output, &sources);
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
