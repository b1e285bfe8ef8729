/* `pause`, and its mirror image `resume`. */
#include "client/profctl/commands/commands.h"
#include "client/profctl/control/catalog.h"

static int pause_or_resume(const struct arguments *arguments)
{
    bool is_paused = strcmp(arguments->command->name, "pause") == 0;
    AUTO_DAEMON_LINK link = {arguments};
    AUTO_BUFFER name = {0};
    int status = catalog_find_recording(&link, &name);
    if (status != 0)
        return status;
    bool was_paused = daemon_link_find_session(&link, buffer_string(&name))->is_paused;
    if (!daemon_link_ask(&link, is_paused ? PROFD__COMMAND__PAUSE : PROFD__COMMAND__RESUME,
                         buffer_string(&name)))
        return EXIT_FAILURE;
    say("session %s is %s %s", buffer_string(&name), was_paused == is_paused ? "already" : "now",
        is_paused ? "paused" : "recording");
    return 0;
}

const struct command command_pause = {
    .name = "pause",
    .operands = "[NAME]",
    .summary = "stop storing a session's events for a while",
    .description =
        "Stops storing events until `profctl resume`. Spans that reach outside the pause\n"
        "are kept whole, and exports show the pause as missing time.\n",
    .examples = "  profctl pause\n"
                "  profctl pause warmup\n",
    .options = TAKES(SESSION),
    .most_operands = 1,
    .run = pause_or_resume,
};

const struct command command_resume = {
    .name = "resume",
    .operands = "[NAME]",
    .summary = "carry on after a pause",
    .description = "Stores a paused session's events again.\n",
    .examples = "  profctl resume\n"
                "  profctl resume warmup\n",
    .options = TAKES(SESSION),
    .most_operands = 1,
    .run = pause_or_resume,
};
