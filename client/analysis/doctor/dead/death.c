/* The order in which causes are tried, and the plain ones: an exception, an exit and a signal. */
#include "client/analysis/doctor/dead/death.h"

#include "client/analysis/doctor/site_words.h"
#include "client/analysis/doctor/traceback.h"
#include "schema/session/steps.h"

#include <signal.h>

/* A process that is killed has samples to its end, but for a few that came too late. */
#define OLDEST_SAMPLE_AT_END SECOND

bool death_says(const struct death *death, const char *const *phrases)
{
    return traceback_says(death->message, phrases) || traceback_says(death->traceback, phrases);
}

void death_conclude(struct death *death, enum cause cause, const char *headline)
{
    struct buffer summary = {0};
    buffer_printf(&summary, "%s: %s", headline, buffer_string(&death->finding->summary));
    buffer_free(&death->finding->summary);
    death->finding->summary = summary;
    death->finding->cause = cause;
}

/* ---- Where it was ---- */

static void name_frame(struct finding *finding, const char *before, const struct stack_frame *frame)
{
    finding_set_frame(finding, frame);
    buffer_append_string(&finding->summary, before);
    frame_describe_briefly(&finding->summary, frame);
}

struct last_sample {
    struct frame_table frames;
    struct stack_frame frame; /* without a function if it was in none of the user's */
    int64_t since;            /* it had been on that line from then on */
    int64_t until;
    bool is_blocked;
};

static void last_sample_free(struct last_sample *last)
{
    frame_table_free(&last->frames);
}

static bool find_last_sample(const struct death *death, struct last_sample *last)
{
    struct doctor *doctor = death->doctor;
    int64_t main_id =
        SQL_INT(doctor->sql, 0, "SELECT thread_id FROM main_threads WHERE process_id = ?",
                sql_int(death->process_id));
    struct selection window =
        selection_at(doctor->selection, death->ts - OLDEST_LAST_SAMPLE, death->ts);
    CLEANUP(sample_walk_end) struct sample_walk walk;
    sample_walk_start(&walk, doctor->reader, &window, EVENT_SAMPLES, death->process_id);
    for (struct sample_run run; sample_walk_next(&walk, &run);) {
        if (run.thread_id != main_id || run.is_summary)
            continue;
        struct stack_owner owner =
            stack_owner_of(frame_table_read(&last->frames, doctor->reader, run.stack));
        struct stack_frame frame =
            owner.kind == CODE_OF_USER ? owner.frame : (struct stack_frame){0};
        if (frame.function_id != last->frame.function_id || frame.line != last->frame.line)
            last->since = run.ts;
        last->frame = frame;
        last->until = run.ts + run.dur;
        last->is_blocked = run.state == STATE_BLOCKED;
    }
    return last->frame.function_id != 0 && death->ts - last->until < OLDEST_SAMPLE_AT_END;
}

/* A traceback has only the innermost frames, which may all be a framework's. */
static void name_raising_line(struct death *death)
{
    struct stack_frame frame;
    CLEANUP(last_sample_free) struct last_sample last = {0};
    bool is_users = traceback_find_frame(death->message, CODE_OF_USER, &frame) ||
                    traceback_find_frame(death->traceback, CODE_OF_USER, &frame);
    if (!is_users && death->finding->is_fatal && find_last_sample(death, &last))
        name_frame(death->finding, ", under ", &last.frame);
    else if (is_users || traceback_find_frame(death->traceback, CODE_OF_PACKAGE, &frame))
        name_frame(death->finding, ", at ", &frame);
}

void death_name_line(struct death *death)
{
    CLEANUP(last_sample_free) struct last_sample last = {0};
    if (death->traceback[0])
        name_raising_line(death);
    else if (death->finding->is_fatal && find_last_sample(death, &last))
        name_frame(death->finding, ", with its last sample in ", &last.frame);
}

static int64_t last_whole_step(const struct death *death)
{
    return SQL_INT(death->doctor->sql, 0,
                   "SELECT max(dur) FROM (SELECT dur FROM main.steps WHERE process_id = ?"
                   " AND ts < ? ORDER BY ts DESC LIMIT 4 OFFSET 1)",
                   sql_int(death->stepper_id), sql_int(death->ts));
}

/* A crash or an exit takes an instant, so the last sample is mostly of whatever came before. It is
 * of the culprit only if the process had stayed on that line for longer than its steps allow. */
static void name_line_that_ended_it(struct death *death)
{
    CLEANUP(last_sample_free) struct last_sample last = {0};
    if (!find_last_sample(death, &last))
        return;
    /* A line such as `trainer.train()` holds whole steps. */
    struct stored_step step = step_latest(death->doctor->sql, death->process_id, death->ts);
    int64_t since = step.is_found ? MAX(last.since, step.ts) : last.since;
    /* The last sample lasts until the process has died, and a thread that waits ends nothing. */
    if (!last.is_blocked && last.until - since > MAX(last_whole_step(death), 100 * MILLISECOND)) {
        name_frame(death->finding, ", at ", &last.frame);
        return;
    }
    AUTO_BUFFER place = {0};
    stack_frame_describe(&place, &last.frame);
    finding_add_text(death->finding, "last_sample", buffer_string(&place));
}

/* ---- Plain causes ---- */

static void explain_error(struct death *death)
{
    struct finding *finding = death->finding;
    finding->cause = death->is_exception ? CAUSE_EXCEPTION : CAUSE_UNKNOWN;
    if (DEATH_SAYS(death, "DataLoader worker (pid"))
        death_conclude(death, CAUSE_DEAD_WORKER, "a worker died");
    death_name_line(death);
    if (DEATH_SAYS(death, "in DataLoader worker process"))
        buffer_append_string(&finding->summary, ", in a data loader worker");
    if (finding->cause == CAUSE_DEAD_WORKER || DEATH_SAYS(death, "in DataLoader worker process"))
        buffer_append_string(&finding->advice,
                             "num_workers=0 runs the data set in the loop's own process, where a "
                             "debugger reaches it");
    else if (!death->is_exception)
        buffer_append_string(&finding->advice,
                             "start from the earliest error, as later ones often follow from it; "
                             "if it comes and goes, compare the libraries with those of a good run "
                             "with `profctl diff`");
}

static const char *advice_for_signal(int number)
{
    if (number == SIGTERM || number == SIGHUP)
        return "something ended it on purpose: look in the launcher's and the scheduler's logs for "
               "a time limit, a preemption, a cancellation or another rank's failure";
    if (number == SIGKILL)
        return "look for the out-of-memory killer in `dmesg` and at the counter `memory bytes`, "
               "and for a time limit in the scheduler's log";
    if (number == SIGBUS)
        return "check the room in /dev/shm, and that no mapped file or library was rewritten";
    if (number != 0)
        return "PYTHONFAULTHANDLER=1 prints the line of the crash, and `ulimit -c unlimited` keeps "
               "its C stack; `profctl stacks` has the last samples, and `profctl diff` with a good "
               "run shows a changed library";
    return "read the job's last output, and the logs of its launcher and the kernel";
}

static void explain_kill(struct death *death)
{
    struct finding *finding = death->finding;
    death_name_line(death);
    if (!death->counters.last[MEASURE_OOM_KILLS].ts) {
        buffer_append_string(&finding->advice, advice_for_signal(SIGKILL));
        return;
    }
    buffer_append_string(&finding->summary, "; the kernel counted no kill for memory");
    buffer_append_string(&finding->advice,
                         "something sent the signal: look in the launcher's and the scheduler's "
                         "logs for a time limit, a preemption or a cancellation");
}

static void explain_end(struct death *death)
{
    struct finding *finding = death->finding;
    finding->cause = death->exit_signal   ? CAUSE_SIGNAL
                     : death->exit_status ? CAUSE_EXIT_STATUS
                                          : CAUSE_UNKNOWN;
    if (death->stepper_id != death->process_id)
        death_conclude(death, CAUSE_DEAD_WORKER, "a worker died");
    if (death->exit_signal == SIGKILL) {
        explain_kill(death);
        return;
    }
    if (death->traceback[0])
        death_name_line(death);
    else
        name_line_that_ended_it(death);
    if (!death->traceback[0])
        buffer_append_string(&finding->advice, advice_for_signal(death->exit_signal));
}

/* ---- Choosing ---- */

/* The Python package notes each call of sys.exit, with any exception that was being handled. */
static void take_exit_call(struct death *death, struct rows *call)
{
    struct finding *finding = death->finding;
    death->message = row_text(call, "message");
    death->traceback = row_text(call, "traceback");
    death->is_exception = death->message[0];
    buffer_append_string(&finding->summary, death->exit_signal
                                                ? ", on its way out after calling sys.exit"
                                                : ", by calling sys.exit");
    /* A launcher may end a rank that is slow to exit, once the others have missed it. */
    death->exit_status = death->exit_signal ? EXIT_FAILURE : death->exit_status;
    death->exit_signal = 0;
    if (row_int(call, "is_text"))
        append_quoted(&finding->summary, " with ", row_text(call, "status"));
    append_quoted(&finding->summary, " as it handled ", death->message);
    finding_add_columns(finding, call, "message");
}

static int signal_of_lost_worker(const struct death *death)
{
    if (DEATH_SAYS(death, "is killed by signal: Bus error", "terminated with signal SIGBUS"))
        return SIGBUS;
    return DEATH_SAYS(death, "is killed by signal: Killed", "terminated with signal SIGKILL")
               ? SIGKILL
               : 0;
}

void death_explain(struct death *death)
{
    struct sql *sql = death->doctor->sql;
    ROWS(call, sql,
         "SELECT nullif(ltrim(json_extract(args, '$.status'), '-0123456789'), '') NOTNULL AS "
         "is_text,"
         " json_extract(args, '$.status') AS status, json_extract(args, '$.message') AS message,"
         " json_extract(args, '$.traceback') AS traceback FROM instants(?1 - ?3, ?1 + 1) AS call"
         " WHERE process_id = ?2 AND name = 'sys.exit' AND NOT EXISTS (SELECT 1 FROM main.steps"
         " WHERE process_id = ?2 AND ts > call.ts) ORDER BY ts DESC",
         sql_int(death->ts), sql_int(death->process_id), sql_int(MINUTE));
    if (!death->message[0] && (death->exit_status != 0 || death->exit_signal == SIGTERM) &&
        rows_next(call))
        take_exit_call(death, call);
    death->stepper_id = stepper_of(sql, death->process_id);
    death->lost_worker_signal = signal_of_lost_worker(death);
    process_counters_read(&death->counters, death->doctor, death->process_id);
    bool is_explained = death_is_for_space(death) || death_is_for_memory(death) ||
                        death_is_at_time_limit(death) || death_is_probably_for_memory(death) ||
                        death_is_from_outside(death);
    if (!is_explained)
        (death->message[0] ? explain_error : explain_end)(death);
    process_counters_free(&death->counters);
}
