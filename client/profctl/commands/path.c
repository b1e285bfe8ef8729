#include "client/profctl/commands/commands.h"
#include "client/profctl/control/catalog.h"

static int print_path(const struct arguments *arguments)
{
    const char *wanted = NULL;
    AUTO_DAEMON_LINK link = {arguments};
    AUTO_BUFFER path = {0};
    if (arguments_session(arguments, &wanted) != 0)
        return EXIT_USAGE;
    if (catalog_find_file(&link, wanted, &path) != 0)
        return EXIT_FAILURE;
    if (catalog_recording_of(&link, buffer_string(&path)))
        say("this session is recording: SQLite may read it, but a copy would lose events");
    puts(buffer_string(&path));
    return 0;
}

const struct command command_path = {
    .name = "path",
    .operands = "[SESSION]",
    .summary = "print the path of a session's file",
    .description = "Prints the path of a session's file. A stopped session is that one file.\n",
    .examples = "  scp \"$(profctl path baseline)\" laptop:\n"
                "  sqlite3 \"$(profctl path baseline)\" 'SELECT * FROM op_stats'\n",
    .options = TAKES(SESSION) | TAKES(DIR),
    .most_operands = 1,
    .run = print_path,
};
