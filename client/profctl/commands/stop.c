#include "client/profctl/catalog.h"
#include "client/profctl/commands/commands.h"
#include "client/profctl/session_facts.h"

static int stop(const struct arguments *arguments)
{
    AUTO_DAEMON_LINK link = {0};
    AUTO_BUFFER name = {0};
    struct session_facts facts;
    int status = catalog_find_recording(&link, arguments, &name);
    return status != 0 ? status : session_stop_and_report(&link, buffer_string(&name), &facts);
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
