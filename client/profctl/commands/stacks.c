#include "client/profctl/cli/stacks_print.h"
#include "client/profctl/cli/stacks_table.h"
#include "client/profctl/commands/commands.h"
#include "client/profctl/control/direct_stacks.h"
#include "client/profctl/control/view.h"
#include "common/procfs.h"

#define TAKES_TIME (TAKES_WINDOW | TAKES(AT))
#define AUTO_STACKS CLEANUP(thread_stacks_free) struct thread_stacks
#define AUTO_STACKS_TABLE CLEANUP(stacks_table_free) struct stacks_table

/* ---- From a session ---- */

static int print_stacks(struct view *view, struct stacks_request *request)
{
    enum table_format format = view->arguments->format;
    bool shows_hosts = view->session.reader.members;
    AUTO_STACKS stacks = {0};
    if (say_outcome(
            thread_stacks_find(&view->session, &view->selection, request, &stacks, &unsaid)) != 0)
        return EXIT_FAILURE;
    if (format == TABLE_ALIGNED && stacks.count > 0) {
        stacks_print(&stacks, shows_hosts);
        putchar('\n');
        fflush(stdout);
    }
    AUTO_STACKS_TABLE rows;
    stacks_table_start(&rows, format, &stacks, shows_hosts);
    request->take = stacks_table_add_span;
    request->context = &rows;
    if (say_outcome(stacks_find(&view->session, &view->selection, request, &unsaid)) != 0)
        return EXIT_FAILURE;
    if (rows.span_count == 0 && stacks.count == 0)
        say("no thread is inside a span");
    if (format == TABLE_ALIGNED)
        return rows.span_count > 0 ? table_end(&rows.table) : 0;
    bool has_all = option_value(view->arguments, OPTION_ALL_THREADS);
    if (stacks_table_add_other_threads(&rows, has_all) > 0 && rows.table.row_count == 0)
        say("--all-threads lists the threads that have only C frames");
    return table_end(&rows.table);
}

/* A single time that was typed is the moment; of a whole window, its end is. */
static int64_t moment_of(const struct arguments *arguments, const struct selection *window)
{
    if (option_value(arguments, OPTION_AT) || option_value(arguments, OPTION_AROUND) ||
        (option_value(arguments, OPTION_FROM) && !option_value(arguments, OPTION_TO)))
        return window->from;
    if (option_value(arguments, OPTION_STEPS))
        return MAX(window->to - 1, window->from);
    return window->to;
}

static int show_session(const struct arguments *arguments)
{
    bool has_time = arguments_have_any(arguments, TAKES_TIME);
    int64_t asked_at = clock_read(CLOCK_REALTIME);
    AUTO_VIEW view = {
        .needs.is_for_stacks = true, .wants_a_moment = true, .link.wants_dumps = !has_time};
    int status = view_open_named(&view, arguments);
    if (status != 0)
        return status;
    struct session *session = &view.session;
    int64_t moment = moment_of(arguments, &view.selection);
    struct stacks_request request = {moment, .has_ended_ones = !view_is_live(&view) && !has_time};
    if (request.has_ended_ones) {
        say(session->reader.members
                ? "the %s have stopped; this is where each process was when it or its session ended"
                : "session %s has stopped; this is where each process was when it or the session "
                  "ended",
            session->summary.name);
    } else if (!has_time) {
        request.asked_ts = reader_ts_at_wall_time(&session->reader, asked_at);
        request.has_ended_ones = stacks_turn_to_ended(session, &view.selection, &unsaid);
    }
    struct selection instant = selection_at(&view.selection, moment - !has_time, moment + has_time);
    gaps_report_for(&session->reader, &instant, &unsaid);
    say_notices(&unsaid);
    return print_stacks(&view, &request);
}

/* ---- From a running process ---- */

#define FOR_EACH_PID(pid, list)                                                                    \
    for (char *rest = (char *)(list);                                                              \
         (*rest == '[' || *rest == ',') && ((pid) = strtoll(rest + 1, &rest, 10), true);)

static bool are_running(const char *pids)
{
    int64_t pid = 0;
    FOR_EACH_PID (pid, pids) {
        if (pid <= 0 || pid > INT32_MAX || procfs_has_ended((pid_t)pid))
            return false;
    }
    return true;
}

enum recording {
    NOT_RECORDED,
    PARTLY_RECORDED, /* some of them, or at an earlier time */
    BEING_RECORDED,  /* the default session would show them as they are now */
};

static enum recording recording_of(const struct arguments *arguments, const char *pids)
{
    AUTO_BUFFER ignored = {0};
    AUTO_VIEW view = {.needs.is_for_stacks = true, .wants_a_moment = true};
    messages_divert(&ignored);
    bool is_open = view_open_named(&view, arguments) == 0;
    messages_divert(NULL);
    if (!is_open)
        return NOT_RECORDED;
    return view_is_live(&view) && view.link.is_connected && stacks_follow_all(&view.session, pids)
               ? BEING_RECORDED
               : PARTLY_RECORDED;
}

static int show_directly(const struct arguments *arguments, const char *pids, bool is_in_session)
{
    AUTO_STACKS stacks = {0};
    CLEANUP(hash_map_free) struct hash_map done = HASH_MAP_OF(bool);
    int status = 0;
    int64_t pid = 0;
    FOR_EACH_PID (pid, pids) {
        if (hash_map_get(&done, MAP_KEY(pid, 0)) || !hash_map_put(&done, MAP_KEY(pid, 0)))
            continue;
        status |= direct_stacks_read((pid_t)pid, &stacks);
    }
    thread_stacks_group(&stacks);
    if (stacks.failed)
        return SAY_FAILURE("out of memory");
    if (stacks.count == 0 && is_in_session) {
        say("so this is what was recorded, which may not be where it is now");
        return show_session(arguments);
    }
    if (stacks.count == 0)
        return status;
    say("read from the running %s; name a session to see what it has recorded",
        plural((int64_t)done.count, "process", "processes"));
    if (arguments->format == TABLE_ALIGNED) {
        stacks_print(&stacks, false);
        return status;
    }
    AUTO_STACKS_TABLE rows;
    stacks_table_start(&rows, arguments->format, &stacks, false);
    stacks_table_add_other_threads(&rows, true);
    return table_end(&rows.table) | status;
}

static int show_stacks(const struct arguments *arguments)
{
    const uint64_t of_sessions =
        TAKES_TIME | TAKES_MANY | TAKES(DIR) | (TAKES_PROCESSES & ~TAKES(PID));
    if (!option_value(arguments, OPTION_PID) || arguments->operands.count > 0 ||
        arguments_have_any(arguments, of_sessions))
        return show_session(arguments);
    CLEANUP(selection_request_free) struct selection_request request = {0};
    if (selection_request_parse(arguments, &request) != 0)
        return EXIT_USAGE;
    const char *pids = buffer_string(&request.filter.pids);
    bool is_running = are_running(pids);
    enum recording recording = is_running ? recording_of(arguments, pids) : NOT_RECORDED;
    if (is_running && recording != BEING_RECORDED)
        return show_directly(arguments, pids, recording == PARTLY_RECORDED);
    int status = show_session(arguments);
    if (status != 0 && !is_running)
        say(strchr(pids, ',') ? "and not all of those pids are running, so none was read directly"
                              : "and no running process has that pid");
    return status;
}

const struct command command_stacks = {
    .name = "stacks",
    .operands = "[SESSION]...",
    .summary = "show each thread's stack and spans, now or at a past time",
    .description =
        "Shows each thread's state and Python frames, outermost first, with the C frames of one\n"
        "that is blocked. Threads with equal stacks are shown once, and the odd rank comes first.\n"
        "Then come the spans that each thread is inside, with how long it has been in each.\n"
        "With --at or --around it shows that moment, and with another window its end.\n"
        "With `start_unknown`, a span began before the recording, and is older than it shows.\n"
        "With --pid alone, a running process that is not being recorded is read directly. That\n"
        "needs no daemon, but the right to trace the process, which is never stopped. Without\n"
        "that right, it shows what the default session has of that pid.\n",
    .examples = "  profctl stacks\n"
                "  profctl stacks recent --job 881234\n"
                "  profctl stacks recent --at 03:12:40 --format json\n"
                "  profctl stacks --pid 48213\n",
    .options = TAKES(AT) | TAKES(TABLE_FORMAT) | TAKES(ALL_THREADS) | TAKES_MANY | TAKES(DIR) |
               (TAKES_WINDOW & ~TAKES(WIDTH)) | TAKES_PROCESSES,
    .most_operands = SIZE_MAX,
    .prefers_live = true,
    .run = show_stacks,
};
