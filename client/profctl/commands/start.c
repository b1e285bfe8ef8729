#include "client/profctl/commands/commands.h"
#include "client/profctl/control/daemon_link.h"
#include "common/clock.h"
#include "common/units.h"
#include "schema/session/session_file.h"

#include <unistd.h>

/* A process that found no daemon looks again every second. */
#define CONNECTING_TIME (1300 * MILLISECOND)

#define RECONNECTING_TIME (3 * SECOND)
#define NOTABLE_LATENESS (100 * MILLISECOND)

#define DEFAULT_OUTLINE (7 * DAY)

/* Programs that were running before the user's own daemon must get the chance to find it. Returns
 * the time by which they have. */
static int64_t let_programs_connect(const struct daemon_link *link)
{
    int64_t left = CONNECTING_TIME - (int64_t)MIN(link->status->uptime, CONNECTING_TIME);
    int64_t deadline = monotonic_now() + left;
    if (!link->is_named)
        sleep_for(left);
    return deadline;
}

static const Profd__Reply *request_start(struct daemon_link *link, const Profd__Request *request,
                                         int64_t deadline)
{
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

static int parse_retention(const struct arguments *arguments, Profd__Retention *retention,
                           Profd__Number *history)
{
    int64_t keep = 0;
    int64_t max_size = 0;
    int64_t outline = DEFAULT_OUTLINE;
    if (option_duration(arguments, OPTION_KEEP, &keep) ||
        option_size(arguments, OPTION_MAX_SIZE, &max_size) ||
        option_duration(arguments, OPTION_HISTORY, &history->value) ||
        option_duration(arguments, OPTION_OUTLINE, &outline))
        return EXIT_USAGE;
    if (option_value(arguments, OPTION_KEEP) && keep == 0)
        return SAY_USAGE("--keep must be longer than 0; leave it out to keep events for good");
    if (option_value(arguments, OPTION_MAX_SIZE) && max_size < MIN_SESSION_BUDGET)
        return SAY_USAGE("--max-size must be at least 1M; give a unit, as in 500M or 10G");
    if (option_value(arguments, OPTION_OUTLINE) && keep == 0 && max_size == 0)
        return SAY_USAGE("--outline goes with --keep or --max-size");
    if (option_value(arguments, OPTION_HISTORY) && keep == 0 && max_size == 0)
        return SAY_USAGE("--history goes with --keep or --max-size");
    if (!option_value(arguments, OPTION_OUTLINE))
        outline = MAX(outline, history->value);
    retention->history = option_value(arguments, OPTION_HISTORY) ? history : NULL;
    retention->keep = (uint64_t)keep;
    retention->max_size = (uint64_t)max_size;
    retention->outline = (uint64_t)outline;
    return 0;
}

/* A bare clock time is its nearest occurrence, so that a host that comes late does not wait a day.
 */
static int parse_start_time(const struct arguments *arguments, int64_t *wall_time)
{
    const char *text = option_value(arguments, OPTION_START_AT);
    int64_t now = clock_read(CLOCK_REALTIME);
    struct typed_time time = {0};
    if (text && (parse_time(text, now + 12 * HOUR, &time) < 0 || time.base == TIME_BEFORE_END))
        return SAY_USAGE("--at '%s' is not a time; write 14:03:20, 2026-03-01T14:03:20Z, "
                         "@1798170000 (seconds since 1970) or +10s (from now)",
                         text);
    if (text)
        *wall_time = saturating_add(time.nanoseconds, time.base == TIME_AFTER_START ? now : 0);
    return 0;
}

static void sleep_until(int64_t wall_time)
{
    struct timespec until = timespec_of(MAX(wall_time, 0));
    while (clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &until, NULL) == EINTR)
        continue;
}

/* What can be refused now is not left until then. The daemon is found again just before, as it may
 * have restarted or, being idle, ended. */
static int wait_for_start(struct daemon_link *link, const char *name, int64_t wall_time)
{
    AUTO_BUFFER path = {0};
    session_path(&path, link->status->folder, name ? name : "");
    struct failure failure;
    if (name && session_name_check_new(name, &failure) < 0)
        return SAY_USAGE("%s", failure.message);
    if (name && access(buffer_string(&path), F_OK) == 0)
        return SAY_FAILURE("there is a session %s already; choose another name", name);
    if (wall_time > clock_read(CLOCK_REALTIME))
        say("waiting until %s", format_time(wall_time).text);
    if (wall_time - RECONNECTING_TIME > clock_read(CLOCK_REALTIME)) {
        daemon_link_close(link);
        sleep_until(wall_time - RECONNECTING_TIME);
        if (daemon_link_bring_up(link) != 0)
            return EXIT_FAILURE;
    }
    return 0;
}

/* A host that is late still stops with the others. */
static int keep_appointment(int64_t wall_time, int64_t *duration)
{
    sleep_until(wall_time);
    int64_t lateness = clock_read(CLOCK_REALTIME) - wall_time;
    if (*duration > 0 && lateness >= *duration)
        return SAY_FAILURE("--at and --for give a stretch that ended %s ago; choose a later time",
                           format_duration(lateness - *duration).text);
    if (lateness > NOTABLE_LATENESS)
        say("starting %s after the time that was given", format_duration(lateness).text);
    *duration -= *duration > 0 ? lateness : 0;
    return 0;
}

static int start(const struct arguments *arguments)
{
    const char *name = NULL;
    int64_t duration = 0;
    int64_t pid = 0;
    int64_t start_time = 0;
    if (arguments_session(arguments, &name) || option_duration(arguments, OPTION_FOR, &duration) ||
        option_integer(arguments, OPTION_PROCESS_TREE, 1, INT32_MAX, &pid) ||
        parse_start_time(arguments, &start_time))
        return EXIT_USAGE;
    if (option_value(arguments, OPTION_FOR) && duration == 0)
        return SAY_USAGE(
            "--for must be longer than 0; leave it out to record until `profctl stop`");
    Profd__Retention retention = PROFD__RETENTION__INIT;
    Profd__Number history = PROFD__NUMBER__INIT;
    if (parse_retention(arguments, &retention, &history) != 0)
        return EXIT_USAGE;
    struct failure failure;
    if (name && session_name_check(name, &failure) < 0)
        return SAY_USAGE("%s", failure.message);
    AUTO_DAEMON_LINK link = {arguments};
    bool has_time = option_value(arguments, OPTION_START_AT);
    int status = daemon_link_bring_up(&link);
    if (status == 0 && has_time)
        status = wait_for_start(&link, name, start_time);
    if (status != 0)
        return status;
    int64_t connected_by = let_programs_connect(&link);
    if (has_time && keep_appointment(start_time, &duration) != 0)
        return EXIT_FAILURE;

    const char *job = option_value(arguments, OPTION_JOB);
    Profd__Filter filter = PROFD__FILTER__INIT;
    filter.pid = (uint32_t)pid;
    filter.job = (char *)(job ? job : "");
    Profd__Request request = daemon_request(PROFD__COMMAND__START, name ? name : "");
    request.duration = (uint64_t)duration;
    request.filter = &filter;
    request.no_gpu = option_value(arguments, OPTION_NO_GPU) != NULL;
    request.retention = retention.keep || retention.max_size ? &retention : NULL;
    const Profd__Reply *reply = request_start(&link, &request, connected_by);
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
        "Without a daemon, it brings one up for you. With --at it waits for that time of the\n"
        "wall clock, so that many hosts start together, and --for counts from then.\n"
        "\n"
        "With --keep or --max-size the session rolls: its oldest events are thinned to a\n"
        "history, in which unusual steps and a sample of the others stay whole. Then they leave\n"
        "an outline of steps, errors, statistics, coarse counters and spans over 100 ms.\n",
    .examples = "  profctl start\n"
                "  profctl start warmup --for 30s\n"
                "  profctl start night --keep 2h --max-size 10G\n"
                "  profctl start --pid 4242\n"
                "  profctl start --job 881234\n"
                "  pdsh -w node[1-8] profctl start job --at 14:05 --for 30s\n",
    .options = TAKES(SESSION) | TAKES(FOR) | TAKES(START_AT) | TAKES(NO_GPU) | TAKES(KEEP) |
               TAKES(MAX_SIZE) | TAKES(HISTORY) | TAKES(OUTLINE) | TAKES(JOB) | TAKES(PROCESS_TREE),
    .most_operands = 1,
    .run = start,
};
