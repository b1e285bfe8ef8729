/* A job that was stopped from outside, as at a time limit. */
#include "client/analysis/doctor/dead/death.h"

#include <signal.h>

/* A shell, and by custom a program's own handler, exits with this plus the signal. */
enum {
    SIGNAL_STATUS_BASE = 128
};

#define ADVICE_TO_RESUME ", or save a checkpoint in time and resume from it"

static bool is_request_to_stop(int number)
{
    return number == SIGTERM || number == SIGUSR1 || number == SIGUSR2 || number == SIGALRM ||
           number == SIGXCPU;
}

/* torchrun turns the signal into an exception. */
static bool was_asked_to_stop(const struct death *death)
{
    if (death->message[0])
        return DEATH_SAYS(death, "got signal: 15", "got signal: 10", "got signal: 12");
    return is_request_to_stop(death->exit_signal) ||
           is_request_to_stop(death->exit_status - SIGNAL_STATUS_BASE);
}

static bool was_stepping_well(const struct death *death)
{
    struct doctor *doctor = death->doctor;
    struct stall stall;
    return SQL_INT(doctor->sql, 0, "SELECT 1 FROM main.steps WHERE process_id = ? LIMIT 1 OFFSET 1",
                   sql_int(death->stepper_id)) &&
           !doctor_finds_stall(doctor->session, doctor->selection, death->stepper_id, &stall);
}

/* A long evaluation or compilation is no stall, but no stepping either. */
static bool has_just_stepped(const struct death *death)
{
    return SQL_INT(
        death->doctor->sql, 0,
        "SELECT ?2 - max(ts) < max(?3, max(ts) - min(ts)) FROM (SELECT ts FROM main.steps"
        " WHERE process_id = ?1 AND ts <= ?2 ORDER BY ts DESC LIMIT 4)",
        sql_int(death->stepper_id), sql_int(death->ts), sql_int(DOCTOR_LONGEST_DYING));
}

/* Since the first process of the job that was still there then began. */
static int64_t age_of_job(const struct death *death)
{
    return death->ts -
           SQL_INT(death->doctor->sql, death->ts,
                   "SELECT min(start_ts) FROM process_jobs AS own JOIN process_jobs AS job"
                   " USING (job_key) JOIN main.processes AS other ON other.process_id ="
                   " job.process_id WHERE own.process_id = ?1 AND ifnull(end_ts >= ?2, 1)",
                   sql_int(death->process_id), sql_int(death->ts - MINUTE));
}

/* A `limit` of 0 is not known. */
static bool explain(struct death *death, const char *headline, const char *source, int64_t limit,
                    const char *advice)
{
    struct finding *finding = death->finding;
    AUTO_BUFFER words = {0};
    buffer_append_string(&words, headline);
    if (limit > 0)
        buffer_printf(&words, " of %s", format_duration(limit).text);
    death_conclude(death, CAUSE_TIME_LIMIT, buffer_string(&words));
    if (has_just_stepped(death) && was_stepping_well(death))
        buffer_append_string(&finding->summary, ", while it was stepping well");
    death_name_line(death);
    finding_add_text(finding, "limit", source);
    finding_add_number(finding, "limit_dur", limit > 0 ? AS_DURATION : AS_NULL, limit);
    finding_add_number(finding, "age_dur", AS_DURATION, age_of_job(death));
    buffer_append_string(&finding->advice, advice);
    return true;
}

static int64_t seconds_of(struct level level)
{
    return CLAMP(level.value, 0, INT32_MAX) * SECOND;
}

/* The last sample may be a second old, in which all its threads went on. */
static bool has_used_its_cpu_time(const struct death *death)
{
    const struct level *last = death->counters.last;
    return death->exit_signal == SIGXCPU ||
           (death->exit_signal == SIGKILL && last[MEASURE_CPU_TIME_LEFT].ts &&
            last[MEASURE_CPU_TIME_LEFT].value <= 2 + last[MEASURE_CPU].value / 100);
}

static int64_t time_in_environment(const struct death *death, const char *path)
{
    int64_t seconds =
        SQL_INT(death->doctor->sql, 0,
                "SELECT CAST(json_extract(environment, ?) AS INTEGER) FROM main.processes"
                " WHERE process_id = ? AND json_valid(environment)",
                sql_string(path), sql_int(death->process_id));
    return CLAMP(seconds, 0, UINT32_MAX) * SECOND;
}

/* Slurm's --signal warns ahead of the end, and its SIGKILL comes some time after. */
static bool is_at_slurms_limit(struct death *death)
{
    int64_t start = time_in_environment(death, "$.SLURM_JOB_START_TIME");
    int64_t end = time_in_environment(death, "$.SLURM_JOB_END_TIME");
    int64_t limit = start > 0 ? end - start : 0;
    int64_t warning = was_asked_to_stop(death) ? 10 * MINUTE : 0;
    if (limit > 0)
        warning = MIN(warning, limit / 2);
    return end > 0 && death->ts >= end - warning - SECOND && death->ts < end + 10 * MINUTE &&
           explain(death, "stopped at Slurm's time limit", "slurm", limit,
                   "raise --time" ADVICE_TO_RESUME "; --signal gives a warning");
}

/* A handler of the signal may exit with any status. */
bool death_is_at_time_limit(struct death *death)
{
    const struct level *last = death->counters.last;
    bool may_be_handled = !death->message[0] && death->exit_signal == 0;
    if (!death->finding->is_fatal ||
        (!was_asked_to_stop(death) && death->exit_signal != SIGKILL && !may_be_handled))
        return false;
    if (has_used_its_cpu_time(death))
        return explain(death, "stopped at its CPU time limit", "cpu",
                       seconds_of(last[MEASURE_CPU_TIME_LIMIT]),
                       "raise `ulimit -t`, which counts the time of all threads" ADVICE_TO_RESUME);
    if (last[MEASURE_TIME_LEFT].ts && last[MEASURE_TIME_LEFT].value <= 0)
        return explain(death, "stopped by `timeout` at its time limit", "timeout",
                       seconds_of(last[MEASURE_TIME_LIMIT]),
                       "give `timeout` a longer duration" ADVICE_TO_RESUME);
    return is_at_slurms_limit(death);
}

/* The job starts a little after its allocation, and a SIGKILL follows a little after the limit. */
static int64_t round_limit_near(int64_t age)
{
    int64_t unit = age < 50 * MINUTE ? 5 * MINUTE : age < 4 * HOUR ? 30 * MINUTE : HOUR;
    int64_t limit = (age + unit / 2) / unit * unit;
    return limit > 0 && age > limit - unit / 30 && age < limit + unit / 50 ? limit : 0;
}

bool death_is_from_outside(struct death *death)
{
    bool is_killed = death->exit_signal == SIGKILL;
    if ((!was_asked_to_stop(death) && !is_killed) || death->finding->fatal.is_effect ||
        death->stepper_id != death->process_id || (!death->message[0] && !was_stepping_well(death)))
        return false;
    int64_t limit = round_limit_near(age_of_job(death));
    if (limit > 0)
        return explain(death, "probably stopped at a time limit", "age", limit,
                       "raise the scheduler's time limit (--time for Slurm)" ADVICE_TO_RESUME);
    return !is_killed &&
           explain(death, "stopped from outside, most often by a time limit or a preemption", NULL,
                   0,
                   "the scheduler's log says which; raise its time limit (--time for "
                   "Slurm)" ADVICE_TO_RESUME);
}
