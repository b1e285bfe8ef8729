#include "client/profctl/commands/commands.h"
#include "client/profctl/daemon_link.h"
#include "common/clock.h"
#include "common/units.h"
#include "schema/session_file.h"

/* A process that found no daemon looks again every second. */
#define CONNECTING_TIME (1300 * MILLISECOND)

static const Profd__Reply *request_start(struct daemon_link *link, const Profd__Request *request)
{
    int64_t uptime = (int64_t)MIN(link->status->uptime, CONNECTING_TIME);
    int64_t deadline = monotonic_now() + CONNECTING_TIME - uptime;
    /* Programs that were running before the user's own daemon must get the chance to find it. */
    if (!link->is_named)
        sleep_for(CONNECTING_TIME - uptime);
    const Profd__Reply *reply = daemon_link_exchange(link, request);
    while (reply && reply->outcome == PROFD__OUTCOME__NO_SUCH_PROCESS &&
           monotonic_now() < deadline) {
        sleep_for(50 * MILLISECOND);
        reply = daemon_link_exchange(link, request);
    }
    return reply;
}

static void explain_connecting(struct daemon_link *link)
{
    say_more("a process connects at its first call into libprofd, and only to the daemon that it");
    say_more("can find. Launch it with `profctl run -- COMMAND`, or with this in its environment:");
    say_more("PROFD_SOCKET=%s", buffer_string(&link->path));
}

static int start(const struct arguments *arguments)
{
    const char *name = NULL;
    int64_t duration = 0;
    int64_t pid = 0;
    if (arguments_session(arguments, &name) || option_duration(arguments, OPTION_FOR, &duration) ||
        option_integer(arguments, OPTION_PROCESS_TREE, 1, INT32_MAX, &pid))
        return EXIT_USAGE;
    if (option_value(arguments, OPTION_FOR) && duration == 0)
        return SAY_USAGE(
            "--for must be longer than 0; leave it out to record until `profctl stop`");
    struct failure failure;
    if (name && session_name_check(name, &failure) < 0)
        return SAY_USAGE("%s", failure.message);
    AUTO_DAEMON_LINK link = {0};
    if (daemon_link_bring_up(&link, arguments) != 0)
        return EXIT_FAILURE;

    const char *job = option_value(arguments, OPTION_JOB);
    Profd__Filter filter = PROFD__FILTER__INIT;
    filter.pid = (uint32_t)pid;
    filter.job = (char *)(job ? job : "");
    Profd__Request request = PROFD__REQUEST__INIT;
    request.command = PROFD__COMMAND__START;
    request.session = (char *)(name ? name : "");
    request.duration = (uint64_t)duration;
    request.filter = &filter;
    const Profd__Reply *reply = request_start(&link, &request);
    if (daemon_link_report(&link, reply) != 0) {
        if (reply && reply->outcome == PROFD__OUTCOME__NO_SUCH_PROCESS)
            explain_connecting(&link);
        return EXIT_FAILURE;
    }
    say("recording %u %s, and any that %s later, %s%s", reply->process_count,
        plural(reply->process_count, "process", "processes"), job || pid ? "match" : "connect",
        duration ? "for " : "until `profctl stop`", duration ? format_duration(duration).text : "");
    puts(reply->session);
    return 0;
}

const struct command command_start = {
    .name = "start",
    .operands = "[NAME]",
    .summary = "start a session",
    .description =
        "Starts a session that records every connected process, or those that the options\n"
        "choose, and prints its name. It returns once they are recording. Sessions may overlap.\n"
        "Without a daemon, it brings one up for you.\n",
    .examples = "  profctl start\n"
                "  profctl start warmup --for 30s\n"
                "  profctl start --pid 4242\n"
                "  profctl start --job 881234\n",
    .options = TAKES(SESSION) | TAKES(FOR) | TAKES(JOB) | TAKES(PROCESS_TREE),
    .most_operands = 1,
    .run = start,
};
