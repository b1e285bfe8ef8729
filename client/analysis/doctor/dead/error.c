/* Errors, and the deaths that no error explains, each with where the process was. */
#include "client/analysis/doctor/dead/death.h"
#include "client/analysis/doctor/traceback.h"

#include <inttypes.h>

#define ADVICE_FOR_WAIT                                                                            \
    "look at the work that it waited for, not at the wait; CUDA_LAUNCH_BLOCKING=1 or "             \
    "MXNET_ENGINE_TYPE=NaiveEngine makes work fail where it is started"

struct moment {
    int64_t process_id;
    int64_t thread_id;
    int64_t span_id;
    int64_t ts;
};

/* ---- Where it was ---- */

/* An exception has left its spans by the time that it is an error, and has marked the first. */
static void move_to_raising_span(struct sql *sql, struct moment *moment, const char *exception)
{
    ROWS(span, sql,
         "SELECT id, max(ts, ts + dur - 1) AS last_ts FROM spans(?1, ?2) WHERE thread_id = ?3"
         " AND ts + dur <= ?2 AND json_extract(args, '$.exception') = ?4 ORDER BY 2 DESC LIMIT 1",
         sql_int(moment->ts - 5 * SECOND), sql_int(moment->ts), sql_int(moment->thread_id),
         sql_string(exception));
    if (!rows_next(span))
        return;
    moment->span_id = row_int(span, "id");
    moment->ts = row_int(span, "last_ts");
}

static void move_to_last_span(struct sql *sql, struct moment *moment, const char *name)
{
    ROWS(span, sql,
         "SELECT id, thread_id FROM spans(?, ?) WHERE process_id = ? AND name = ? AND open"
         " ORDER BY ts DESC, depth DESC",
         sql_int(moment->ts - MILLISECOND), sql_int(moment->ts + 1), sql_int(moment->process_id),
         sql_string(name));
    if (!rows_next(span))
        return;
    moment->span_id = row_int(span, "id");
    moment->thread_id = row_int(span, "thread_id");
}

static void add_open_spans(struct finding *finding, struct sql *sql, const struct moment *moment)
{
    ROWS(own, sql, "SELECT name FROM spans(?1 - 1, ?1 + 1) WHERE id = ?2", sql_int(moment->ts),
         sql_int(moment->span_id));
    const char *name = rows_next(own) ? row_text(own, "name") : "";
    append_quoted(&finding->summary, " in the span ", name);
    finding_add_text(finding, "span", name);
    ROWS(spans, sql,
         "SELECT name, tid, depth, ?1 - ts AS open_dur FROM spans(?1 - 1, ?1 + 1)"
         " WHERE process_id = ?2 ORDER BY thread_id <> ?3, thread_id, depth DESC LIMIT 24",
         sql_int(moment->ts), sql_int(moment->process_id), sql_int(moment->thread_id));
    finding_add_list(finding, "open_spans", spans);
}

/* An inferred step begins as the update before it ends, so the loop may still be in that one. */
static void add_step(struct finding *finding, struct sql *sql, const struct moment *moment)
{
    struct stored_step step = step_latest(sql, moment->process_id, moment->ts);
    finding_add_number(finding, "step", step.is_found ? AS_INTEGER : AS_NULL, step.number);
    bool is_running = step_lasts_to(step, moment->ts);
    if (step.is_found)
        buffer_printf(&finding->summary, " %s step %" PRId64, is_running ? "in" : "after",
                      step.number);
    if (is_running && step.is_inferred && step.number > 0 && moment->span_id == 0)
        buffer_printf(&finding->summary, ", after step %" PRId64 " had ended", step.number - 1);
}

static void add_place_and_cause(struct death *death, const struct moment *moment)
{
    struct finding *finding = death->finding;
    struct doctor *doctor = death->doctor;
    finding->fatal.process_id = moment->process_id;
    finding->fatal.ts = moment->ts;
    finding->window = window_leading_to(moment->ts);
    add_open_spans(finding, doctor->sql, moment);
    add_step(finding, doctor->sql, moment);
    bool is_wait = finding_add_awaited_work(finding, doctor->sql, moment->span_id, moment->ts);
    death_explain(death);
    if (is_wait && (finding->cause == CAUSE_UNKNOWN || finding->cause == CAUSE_EXCEPTION ||
                    finding->cause == CAUSE_SIGNAL)) {
        buffer_clear(&finding->advice);
        buffer_append_string(&finding->advice, ADVICE_FOR_WAIT);
    }
}

static struct death death_of(struct doctor *doctor, struct finding *finding, struct rows *row)
{
    return (struct death){.doctor = doctor,
                          .finding = finding,
                          .process_id = row_int(row, "process_id"),
                          .ts = row_int(row, "ts"),
                          .exit_signal = (int)row_int(row, "exit_signal"),
                          .exit_status = (int)row_int(row, "exit_status"),
                          .message = "",
                          .traceback = ""};
}

static void append_end(struct doctor *doctor, struct finding *finding, struct rows *row)
{
    int number = (int)row_int(row, "exit_signal");
    if (number != 0)
        buffer_printf(&finding->summary, " %s killed by signal %d (%s)",
                      row_int(row, "processes") > 1 ? "were" : "was", number, strsignal(number));
    else if (row_int(row, "exit_status") != 0)
        buffer_printf(&finding->summary, " exited with status %s", row_text(row, "exit_status"));
    else if (SQL_INT(doctor->sql, 0,
                     "SELECT end_reason = 'unknown' FROM main.processes WHERE process_id = ?",
                     sql_int(row_int(row, "process_id"))))
        buffer_append_string(&finding->summary, " ended while no daemon ran, and was last seen");
    else
        buffer_append_string(&finding->summary, " ended abruptly");
}

/* ---- Errors ---- */

static void add_error(struct doctor *doctor, struct rows *row)
{
    struct finding *finding = findings_add(doctor->findings, "error");
    struct moment moment = {row_int(row, "process_id"), row_int(row, "thread_id"),
                            row_int(row, "span_id"), row_int(row, "ts")};
    if (row_has(row, "exception"))
        move_to_raising_span(doctor->sql, &moment, row_text(row, "exception"));
    finding->is_fatal = row_int(row, "is_fatal");
    finding->fatal.is_effect = !row_int(row, "is_cause");
    finding_name_process(finding, doctor, moment.process_id, row_int(row, "processes"));
    if (row_int(row, "has_died")) {
        append_end(doctor, finding, row);
        buffer_append_string(&finding->summary, " after");
    } else {
        buffer_append_string(&finding->summary, finding->is_fatal ? " ended with" : " had");
    }
    if (row_int(row, "count") > 1)
        buffer_printf(&finding->summary, " %s errors", format_count(row_int(row, "count")).text);
    else
        buffer_append_string(&finding->summary, " the error");
    struct death death = death_of(doctor, finding, row);
    death.message = row_text(row, "whole_message");
    death.traceback = row_text(row, "whole_traceback");
    death.is_exception = row_has(row, "exception");
    const char *quoted = traceback_quoted_message(death.message);
    append_quoted(&finding->summary, row_int(row, "count") > 1 ? " such as " : " ",
                  quoted ? quoted : death.message);
    finding_add_columns(finding, row, "message");
    finding_add_number(finding, "distinct_errors", AS_COUNT, row_int(row, "causes"));
    add_place_and_cause(&death, &moment);
}

/* ---- Deaths ---- */

static void add_death(struct doctor *doctor, struct rows *row)
{
    struct finding *finding = findings_add(doctor->findings, "error");
    struct moment moment = {row_int(row, "process_id"), .ts = row_int(row, "ts")};
    move_to_last_span(doctor->sql, &moment, row_text(row, "span"));
    finding->is_fatal = true;
    finding->fatal.is_effect = !row_int(row, "is_cause");
    finding_name_process(finding, doctor, moment.process_id, row_int(row, "processes"));
    append_end(doctor, finding, row);
    finding_add_columns(finding, row, "ts");
    struct death death = death_of(doctor, finding, row);
    add_place_and_cause(&death, &moment);
}

void check_error(struct doctor *doctor)
{
    ROWS(errors, doctor->sql, "SELECT * FROM doctor_errors LIMIT " MOST_FINDINGS);
    while (rows_next(errors))
        add_error(doctor, errors);
    ROWS(deaths, doctor->sql, "SELECT * FROM doctor_deaths LIMIT " MOST_FINDINGS);
    while (rows_next(deaths))
        add_death(doctor, deaths);
}
