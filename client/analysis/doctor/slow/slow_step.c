/* In processes without stack samples, steps that took far longer than the median, grouped by the
 * span that grew. */
#include "client/analysis/doctor/rule.h"
#include "client/analysis/doctor/site_words.h"

static void find_grown_spans(struct doctor *doctor)
{
    struct sql *sql = doctor->sql;
    ROWS(steps, sql, "SELECT process_id, ts, median_ts FROM doctor_worst_delays");
    while (rows_next(steps)) {
        int64_t process_id = row_int(steps, "process_id");
        compare_steps(doctor, process_id, row_int(steps, "ts"), process_id,
                      row_int(steps, "median_ts"));
        ROWS(grown, sql, "SELECT span, more_dur FROM doctor_step_growth");
        bool has_grown = rows_next(grown);
        SQL_RUN(sql, "INSERT INTO doctor_grown_spans VALUES (?, ?, ?, ?)", sql_int(process_id),
                sql_int(row_int(steps, "ts")),
                sql_string(has_grown ? row_text(grown, "span") : OUTSIDE_SPANS),
                sql_int(has_grown ? row_int(grown, "more_dur") : 0));
    }
}

static const char *advice_for(bool is_scattered, bool is_wait)
{
    if (is_scattered)
        return "delays that fall anywhere come from outside the code: look at the host's load, a "
               "container's CPU limit, swapping, and other threads that hold Python's GIL";
    if (is_wait)
        return "look at what the other ranks did just before, also between their steps, and give "
               "the sessions of all of them; if every rank waited, look at the network";
    return "if that span is periodic work, such as a checkpoint or an evaluation, do it less often "
           "or in the background; if not, compare its arguments and the host's load with those of "
           "a typical step";
}

static bool is_outside_spans(struct rows *row)
{
    return strcmp(row_text(row, "span"), OUTSIDE_SPANS) == 0;
}

static void advise(struct finding *finding, struct rows *row)
{
    bool is_scattered = !row_has(row, "cause");
    bool is_wait = row_int(row, "is_wait");
    finding->where.process_id = row_int(row, "process_id");
    if (is_scattered || is_wait || !is_outside_spans(row)) {
        buffer_append_string(&finding->advice, advice_for(is_scattered, is_wait));
        struct code_site site = {part_of_span(text_of(row_text(row, "span")), text_of(""))};
        finding->cause = is_wait        ? CAUSE_COMMUNICATION
                         : is_scattered ? CAUSE_UNKNOWN
                                        : site_cause(&site);
        return;
    }
    buffer_append_string(&finding->advice,
                         "put spans around what the loop does only now and then, such as "
                         "checkpoints, evaluation and logging, and look at the host's load at that "
                         "time");
}

static void describe(struct finding *finding, struct rows *row)
{
    buffer_printf(&finding->summary, "step %lld of %s took %s against a typical %s, with %s more ",
                  (long long)row_int(row, "step"), who_is(row).text,
                  format_duration(row_int(row, "dur")).text,
                  format_duration(row_int(row, "typical_dur")).text,
                  format_duration(row_int(row, "more")).text);
    if (is_outside_spans(row))
        buffer_append_string(&finding->summary, "outside any span");
    else
        buffer_printf(&finding->summary, "in '%s'", row_text(row, "span"));
    if (row_int(row, "is_wait"))
        buffer_append_string(&finding->summary, ", where it waited for other ranks");
    bool is_scattered = !row_has(row, "cause");
    if (row_int(row, "alike") > 1)
        buffer_printf(&finding->summary, "; it is the worst of at least %lld slow steps %s",
                      (long long)row_int(row, "alike"),
                      is_scattered ? "whose delays fall in various spans" : "of that kind");
}

static void report(struct doctor *doctor, struct finding *finding, struct rows *row)
{
    struct sql *sql = doctor->sql;
    int64_t ts = row_int(row, "ts");
    int64_t typical = row_int(row, "typical_dur");
    finding->cost = row_int(row, "cost");
    finding->window = (struct time_range){ts - typical, ts + row_int(row, "dur") + typical};
    describe(finding, row);
    finding_add_columns(finding, row, "step");
    advise(finding, row);
    int64_t process_id = row_int(row, "process_id");
    compare_steps(doctor, process_id, ts, process_id, row_int(row, "median_ts"));
    ROWS(grown, sql, "SELECT * FROM doctor_step_growth");
    finding_add_list(finding, "grown", grown);
    ROWS(steps, sql,
         "SELECT step, rank, dur, span FROM doctor_examined_steps WHERE cause = ? ORDER BY step, "
         "excess DESC",
         sql_string(row_text(row, "cause")));
    finding_add_list(finding, "steps", steps);
}

void check_slow_step(struct doctor *doctor)
{
    const struct account *account = &doctor->findings->account;
    size_t sampled = 0;
    for (size_t index = 0; index < account->count; index++)
        sampled += account->ledgers[index].period > 0;
    if (sampled == account->count)
        return;
    doctor_cache_steady_steps(doctor);
    CACHE_VIEW(doctor, "slow_steps", "job, ts", "job, step, process_id");
    for (size_t index = 0; index < account->count; index++) {
        if (account->ledgers[index].period > 0)
            SQL_RUN(doctor->sql, "DELETE FROM slow_steps WHERE process_id = ?",
                    sql_int(account->ledgers[index].process_id));
    }
    SQL_RUN(doctor->sql, "DELETE FROM slow_steps WHERE (process_id, ts) IN doctor_explained_steps");
    if (!SQL_INT(doctor->sql, 0, "SELECT 1 FROM slow_steps"))
        return;
    CACHE_VIEW(doctor, "doctor_delays");
    CACHE_VIEW(doctor, "doctor_worst_delays");
    find_grown_spans(doctor);
    ROWS(causes, doctor->sql, "SELECT * FROM doctor_slow_causes");
    while (rows_next(causes))
        report(doctor, findings_add(doctor->findings, "slow_step"), causes);
}
