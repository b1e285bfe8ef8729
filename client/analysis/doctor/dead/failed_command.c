/* The command of `profctl run` failed, and no recorded process says why. */
#include "client/analysis/doctor/rule.h"

#include "schema/rows/process_end.h"
#include "schema/session/members.h"

/* A shell exits with this plus the signal that ended its command. */
enum {
    SHELL_SIGNAL_BASE = 128,
    STATUS_OF_TIMEOUT = 124,
};

/* `label` names the session if it is one of several. */
static void check_session(struct doctor *doctor, struct sql *sql, int64_t end, const char *label)
{
    int64_t status = SQL_META(sql, "exit_status", 0);
    int64_t signal_number = SQL_META(sql, "exit_signal", 0);
    struct process_end ending = {
        .is_known = true, .exit_status = (int)status, .has_made_step = true};
    ending.exit_signal = (int)(status ? MAX(status - SHELL_SIGNAL_BASE, 0) : signal_number);
    if (doctor->selection->to < end || doctor->selection->from > end ||
        !process_end_is_failure(&ending))
        return;
    struct finding *finding = findings_add(doctor->findings, "error");
    finding->is_fatal = true;
    finding->window = window_leading_to(end);
    buffer_printf(&finding->summary, "the command%s%s %s %d, though no recorded process failed",
                  label ? " of " : "", label ? label : "",
                  status ? "exited with status" : "was killed by signal",
                  (int)(status ? status : signal_number));
    finding_add_number(finding, status ? "exit_status" : "exit_signal", AS_INTEGER,
                       status ? status : signal_number);
    finding->cause = status ? CAUSE_EXIT_STATUS : CAUSE_SIGNAL;
    if (status == STATUS_OF_TIMEOUT) {
        finding->cause = CAUSE_TIME_LIMIT;
        buffer_append_string(&finding->summary, "; `timeout` gives that status at its time limit");
        buffer_append_string(&finding->advice, "give `timeout` a longer duration");
        return;
    }
    buffer_append_string(&finding->advice,
                         "read the command's own output; what failed sent few events or none");
}

void check_failed_command(struct doctor *doctor)
{
    if (doctor->selection->processes)
        return;
    for (size_t index = 0; index < doctor->findings->count; index++) {
        if (doctor->findings->items[index]->is_fatal)
            return;
    }
    struct members *members = doctor->reader->members;
    if (!members) {
        check_session(doctor, doctor->sql, doctor->session->summary.last_ts, NULL);
        return;
    }
    ROWS(rows, doctor->sql,
         "SELECT rowid - 1 AS member, session, last_ts FROM main.sessions WHERE NOT skipped");
    while (rows_next(rows))
        check_session(doctor, &members->open(members, (size_t)row_int(rows, "member"))->sql,
                      row_int(rows, "last_ts"), row_text(rows, "session"));
}
