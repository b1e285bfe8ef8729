/* The command of `profctl run` failed, and no recorded process says why. */
#include "client/analysis/doctor/process_checks.h"

#include <signal.h>

/* A shell exits with this plus the signal that ended its command. */
enum {
    SHELL_SIGNAL_BASE = 128
};

static bool was_asked_to_stop(int64_t signal_number)
{
    return signal_number == SIGINT || signal_number == SIGTERM || signal_number == SIGHUP ||
           signal_number == SIGPIPE;
}

/* `label` names the session if it is one of several. */
static void check_session(const struct selection *window, struct sql *sql, int64_t end,
                          const char *label, struct findings *findings)
{
    int64_t status = SQL_META(sql, "exit_status", 0);
    int64_t signal_number = SQL_META(sql, "exit_signal", 0);
    if ((status == 0 && signal_number == 0) || window->to < end || window->from > end ||
        was_asked_to_stop(status ? status - SHELL_SIGNAL_BASE : signal_number))
        return;
    struct finding *finding = findings_add(findings, "error");
    finding->is_fatal = true;
    finding->window = window_leading_to(end);
    buffer_printf(&finding->summary, "the command%s%s %s %d, though no recorded process failed",
                  label ? " of " : "", label ? label : "",
                  status ? "exited with status" : "was killed by signal",
                  (int)(status ? status : signal_number));
    finding_add_cell(finding, status ? "exit_status" : "exit_signal",
                     cell_number(CELL_INTEGER, status ? status : signal_number));
    buffer_append_string(&finding->advice,
                         "read the command's own output; what failed sent few events or none");
}

void check_failed_command(struct view *view, struct findings *findings)
{
    const struct selection *window = &view->session.reader.selection;
    if (window->processes)
        return;
    for (size_t index = 0; index < findings->count; index++) {
        if (findings->items[index]->is_fatal)
            return;
    }
    struct members *members = view->session.reader.members;
    if (!members) {
        check_session(window, &view->session.reader.sql, view->session.summary.last_ts, NULL,
                      findings);
        return;
    }
    for (size_t index = 0; index < members->count; index++) {
        const struct source *source = &view->gathering.sources[index];
        if (!source->is_skipped)
            check_session(window, &members->open(members, index)->sql,
                          source->session.last_ts + members->items[index].shift, source->label,
                          findings);
    }
}
