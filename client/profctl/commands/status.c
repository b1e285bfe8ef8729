#include "client/profctl/commands/commands.h"
#include "client/profctl/daemon_link.h"
#include "client/profctl/table.h"
#include "common/units.h"
#include "common/utf8.h"

static void print_daemon(struct daemon_link *link)
{
    const Profd__Status *status = link->status;
    AUTO_BUFFER lines = {0};
    buffer_printf(&lines, "daemon:    pid %u, up %s\nsocket:    ", status->pid,
                  format_duration((int64_t)status->uptime).text);
    utf8_append_printable(&lines, buffer_text(&link->path));
    buffer_append_string(&lines, "\nfolder:    ");
    utf8_append_printable(&lines, text_of(status->folder));
    printf("%s\nconnected: %zu %s\n\n%s", buffer_string(&lines), status->n_processes,
           plural((int64_t)status->n_processes, "process", "processes"),
           status->n_sessions > 0 ? "" : "No session is recording.\n");
}

static void add_session(struct table *table, const Profd__SessionStatus *session)
{
    const Profd__Filter *filter = session->filter;
    struct cell cells[] = {
        cell_string(session->name),
        cell_string(session->is_paused ? "paused" : "recording"),
        cell_number(CELL_DURATION, (int64_t)session->age),
        cell_number(CELL_COUNT, session->process_count),
        cell_number(CELL_COUNT, (int64_t)session->events),
        cell_number(CELL_COUNT, (int64_t)session->lost),
        cell_number(filter && filter->pid ? CELL_INTEGER : CELL_NULL, filter ? filter->pid : 0),
        cell_string(filter ? filter->job : NULL),
        cell_string(session->error),
    };
    table_add_row(table, cells);
}

static int show_status(const struct arguments *arguments)
{
    static const char *const columns[] = {"name", "state", "dur", "processes", "events",
                                          "lost", "pid",   "job", "error"};
    enum table_format format = TABLE_ALIGNED;
    AUTO_DAEMON_LINK link = {0};
    int result = table_format_of(arguments, &format);
    if (result == 0)
        result = daemon_link_require(&link, arguments);
    if (result != 0)
        return result;
    const Profd__Status *status = link.status;
    for (size_t index = status->n_refusals; index-- > 0;)
        say("%s ago, the daemon refused %s",
            format_duration((int64_t)status->refusals[index]->age).text,
            status->refusals[index]->reason);
    if (format == TABLE_ALIGNED)
        print_daemon(&link);
    if (format == TABLE_ALIGNED && status->n_sessions == 0)
        return 0;
    CLEANUP(table_free) struct table table = {0};
    if (table_begin(&table, format, columns, COUNT_OF(columns)) != 0)
        return EXIT_FAILURE;
    for (size_t index = 0; index < status->n_sessions; index++)
        add_session(&table, status->sessions[index]);
    return table_end(&table);
}

const struct command command_status = {
    .name = "status",
    .operands = "",
    .summary = "show the daemon and what it is recording",
    .description =
        "Shows the daemon, the sessions that it is recording, and the clients that it has\n"
        "lately refused. It fails if no daemon is running.\n",
    .examples = "  profctl status\n"
                "  profctl status --format json\n",
    .options = TAKES(TABLE_FORMAT),
    .run = show_status,
};
