#include "client/profctl/commands/commands.h"
#include "client/profctl/control/catalog.h"
#include "schema/session/session_file.h"

#include <unistd.h>

/* A path could be any file, so it must prove to be a session, and a finished one. */
static int check_file(const char *path)
{
    AUTO_SESSION session = {0};
    if (!session_open_file(&session, path))
        return SAY_FAILURE("not removing %s: %s", path, session.reader.sql.failure.message);
    if (!session_is_stopped(&session.summary))
        return SAY_FAILURE("not removing %s, which has not been stopped; stop it, or use its name",
                           path);
    return 0;
}

static int remove_file(const char *path)
{
    int result = session_file_remove(path);
    return result < 0 ? SAY_FAILURE("cannot remove %s: %s", path, strerror(-result)) : 0;
}

static int remove_named(struct daemon_link *link, const char *name)
{
    AUTO_BUFFER folder = {0};
    AUTO_BUFFER path = {0};
    if (catalog_folder(link, &folder) != 0)
        return EXIT_FAILURE;
    session_path(&path, buffer_string(&folder), name);
    if (access(buffer_string(&path), F_OK) < 0)
        return catalog_report_unknown(buffer_string(&folder), name);
    if (link->is_connected && !option_value(link->arguments, OPTION_DIR))
        return daemon_link_ask(link, PROFD__COMMAND__REMOVE, name) ? 0 : EXIT_FAILURE;
    if (session_folder_is_in_use(buffer_string(&folder)) && check_file(buffer_string(&path)) != 0)
        return EXIT_FAILURE;
    return remove_file(buffer_string(&path));
}

static int remove_sessions(const struct arguments *arguments)
{
    AUTO_DAEMON_LINK link = {arguments};
    int status = 0;
    for (char **wanted = arguments->operands.items; *wanted; wanted++) {
        struct failure failure;
        bool has_failed = session_name_check(*wanted, &failure) == 0
                              ? remove_named(&link, *wanted)
                              : check_file(*wanted) || remove_file(*wanted);
        if (has_failed)
            status = EXIT_FAILURE;
        else
            say("removed session %s", *wanted);
    }
    return status;
}

const struct command command_rm = {
    .name = "rm",
    .operands = "SESSION...",
    .summary = "remove stopped sessions",
    .description = "Removes sessions for good. One that is recording must be stopped first.\n",
    .examples = "  profctl rm baseline warmup\n",
    .options = TAKES(DIR),
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .run = remove_sessions,
};
