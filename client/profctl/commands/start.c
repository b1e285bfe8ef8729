#include "client/profctl/commands/commands.h"
#include "client/profctl/daemon_link.h"
#include "common/clock.h"
#include "common/units.h"
#include "schema/session_file.h"

/* A process that found no daemon looks again every second. */
#define CONNECTING_TIME (1300 * MILLISECOND)

#define DEFAULT_OUTLINE (7 * DAY)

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

static int parse_retention(const struct arguments *arguments, Profd__Retention *retention)
{
    int64_t keep = 0;
    int64_t max_size = 0;
    int64_t outline = DEFAULT_OUTLINE;
    if (option_duration(arguments, OPTION_KEEP, &keep) ||
        option_size(arguments, OPTION_MAX_SIZE, &max_size) ||
        option_duration(arguments, OPTION_OUTLINE, &outline))
        return EXIT_USAGE;
    if (option_value(arguments, OPTION_KEEP) && keep == 0)
        return SAY_USAGE("--keep must be longer than 0; leave it out to keep events for good");
    if (option_value(arguments, OPTION_MAX_SIZE) && max_size < MIN_SESSION_BUDGET)
        return SAY_USAGE("--max-size must be at least 1M; give a unit, as in 500M or 10G");
    if (option_value(arguments, OPTION_OUTLINE) && keep == 0 && max_size == 0)
        return SAY_USAGE("--outline goes with --keep or --max-size");
    retention->keep = (uint64_t)keep;
    retention->max_size = (uint64_t)max_size;
    retention->outline = (uint64_t)outline;
    return 0;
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
    Profd__Retention retention = PROFD__RETENTION__INIT;
    if (parse_retention(arguments, &retention) != 0)
        return EXIT_USAGE;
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
    request.no_gpu = option_value(arguments, OPTION_NO_GPU) != NULL;
    request.retention = retention.keep || retention.max_size ? &retention : NULL;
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
        "Without a daemon, it brings one up for you.\n"
        "\n"
        "With --keep or --max-size the session rolls: its oldest events expire, and leave an\n"
        "outline of steps, errors, statistics, coarse counters and spans over 100 ms.\n",
    .examples = "  profctl start\n"
                "  profctl start warmup --for 30s\n"
                "  profctl start night --keep 2h --max-size 10G\n"
                "  profctl start --pid 4242\n"
                "  profctl start --job 881234\n",
    .options = TAKES(SESSION) | TAKES(FOR) | TAKES(NO_GPU) | TAKES(KEEP) | TAKES(MAX_SIZE) |
               TAKES(OUTLINE) | TAKES(JOB) | TAKES(PROCESS_TREE),
    .most_operands = 1,
    .run = start,
};
