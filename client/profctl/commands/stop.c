#include "client/profctl/commands/commands.h"
#include "client/profctl/control/catalog.h"
#include "client/profctl/control/waiting_session.h"
#include "common/locations.h"
#include "schema/session/session_file.h"

/* No daemon is brought up on a socket that the user has named. The file is known by its path, or
 * through PROFD_DIR. */
static int stop_without_daemon(struct daemon_link *link, const char *wanted)
{
    AUTO_BUFFER path = {0};
    int status = catalog_find_file(link, wanted, &path);
    AUTO_FREE char *folder = status == 0 ? realpath(buffer_string(&path), NULL) : NULL;
    if (!folder || !ends_with(folder, SESSION_SUFFIX))
        return daemon_link_require(link);
    folder[strlen(folder) - strlen(SESSION_SUFFIX)] = '\0';
    char *name = strrchr(folder, '/');
    *name++ = '\0';
    struct failure failure;
    if (waiting_session_stop(folder, name, NULL, &failure) < 0)
        return SAY_FAILURE("cannot stop session %s without its daemon: %s", name, failure.message);
    catalog_report_stopped(folder, name);
    return 0;
}

static int stop(const struct arguments *arguments)
{
    AUTO_DAEMON_LINK link = {arguments};
    AUTO_BUFFER name = {0};
    const char *wanted = NULL;
    int status = arguments_session(arguments, &wanted);
    if (status == 0 && wanted && !daemon_link_try(&link) && link.is_absent && link.is_named &&
        (catalog_is_path(wanted) || environment_value("PROFD_DIR")))
        return stop_without_daemon(&link, wanted);
    if (status == 0)
        status = catalog_find_recording(&link, &name);
    if (status != 0)
        return status;
    if (!daemon_link_ask(&link, PROFD__COMMAND__STOP, buffer_string(&name)))
        return EXIT_FAILURE;
    catalog_report_stopped(link.status->folder, buffer_string(&name));
    return 0;
}

const struct command command_stop = {
    .name = "stop",
    .operands = "[NAME]",
    .summary = "stop a session",
    .description = "Stops a session, with everything that was emitted until now. Its file then\n"
                   "stands alone, and may be copied anywhere.\n",
    .examples = "  profctl stop\n"
                "  profctl stop warmup\n",
    .options = TAKES(SESSION),
    .most_operands = 1,
    .run = stop,
};
