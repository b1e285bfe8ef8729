/* Steps that took far longer than their process's median, grouped by the span that grew. */
#include "client/profctl/doctor/step_checks.h"

enum {
    LEAST_STEPS = 5,
    MOST_EXAMINED = 12,
    MOST_CAUSES = 3,
};

/* Less than this is what a busy host's scheduler does to any program. */
#define LEAST_EXCESS (50 * MILLISECOND)

#define EXAMINED "doctor_causes JOIN doctor_slow ON doctor_slow.rowid = id"

/* A step must take twice the median, or one and a half times where that is half a second more. */
static void list_outliers(struct sql *sql)
{
    SQL_RUN(sql,
            "CREATE TEMP TABLE doctor_slow AS SELECT process_id, job, rank, pid, step, ts, dur,"
            " median, median_ts, dur - median AS excess, count, total"
            " FROM doctor_steps JOIN doctor_paces USING (process_id)"
            " JOIN main.processes USING (process_id) WHERE count >= ?"
            " AND dur - median >= max(?, 5 * spread, min(median, max(median / 2, 500000000)))",
            sql_int(LEAST_STEPS), sql_int(LEAST_EXCESS));
    SQL_RUN(sql, "DELETE FROM doctor_slow WHERE process_id IN (SELECT process_id FROM doctor_slow"
                 " GROUP BY 1 HAVING sum(excess) < total / 50 AND max(excess) < 1000000000)");
}

/* Where ranks are slow together, most were waiting. The cause is on the one that waited least. */
static void examine_step(struct sql *sql, sqlite3_stmt *step)
{
    SQL_ROWS culprit = SQL_QUERY(
        sql,
        "SELECT doctor_slow.rowid AS id, process_id, ts, median_ts FROM doctor_slow LEFT JOIN"
        " (SELECT process_id, sum(dur) AS waited FROM collectives WHERE step = ?1 AND ?3 GROUP BY "
        "1)"
        " USING (process_id) WHERE step = ?1 AND coalesce(job, '') = ?2"
        " ORDER BY excess - coalesce(waited, 0) DESC",
        sql_int(row_int(step, "step")), sql_string(row_text(step, "job")),
        sql_int(row_int(step, "processes") > 1));
    if (!sql_next(sql, culprit))
        return;
    int64_t process_id = row_int(culprit, "process_id");
    SQL_ROWS grown = step_growth(sql, (struct step_place){process_id, row_int(culprit, "ts")},
                                 (struct step_place){process_id, row_int(culprit, "median_ts")});
    bool has_grown = sql_next(sql, grown);
    SQL_RUN(sql, "INSERT INTO doctor_causes VALUES (?1, ?2, ?2, ?3, ?4)",
            sql_int(row_int(culprit, "id")),
            sql_string(has_grown ? row_text(grown, "span") : OUTSIDE_SPANS),
            sql_int(has_grown ? row_int(grown, "more_dur") : 0),
            sql_int(row_int(step, "processes")));
}

static void examine_worst(struct sql *sql)
{
    SQL_RUN(sql, "CREATE TEMP TABLE doctor_causes (id, cause, span, more, processes)");
    SQL_ROWS steps = SQL_QUERY(sql,
                               "SELECT job, step, count(DISTINCT process_id) AS processes"
                               " FROM doctor_slow GROUP BY 1, 2 ORDER BY max(excess) DESC LIMIT ?",
                               sql_int(MOST_EXAMINED));
    while (sql_next(sql, steps))
        examine_step(sql, steps);
}

/* Delays that fall in another span each time have one cause, which is none of those spans. */
static void merge_scattered(struct sql *sql)
{
    if (SQL_INT(sql, 0, "SELECT count(DISTINCT span) FROM doctor_causes") > MOST_CAUSES)
        SQL_RUN(sql,
                "UPDATE doctor_causes SET cause = NULL WHERE span IN (SELECT span FROM " EXAMINED
                " GROUP BY 1 HAVING total(excess) < 0.4 * (SELECT total(excess) FROM " EXAMINED
                "))");
}

static const char *advice_for(bool is_scattered, bool is_outside)
{
    if (is_scattered)
        return "delays that fall anywhere come from outside the code: look at the host's load, a "
               "container's CPU limit, swapping, and other threads that hold Python's GIL";
    if (is_outside)
        return "put spans around what the loop does only now and then, such as checkpoints, "
               "evaluation and logging, and look at the host's load at that time";
    return "if that span is periodic work, such as a checkpoint or an evaluation, do it less often "
           "or in the background; if not, compare its arguments and the host's load with those of "
           "a typical step";
}

static void describe(struct finding *finding, sqlite3_stmt *row)
{
    const char *span = row_text(row, "span");
    bool is_outside = strcmp(span, OUTSIDE_SPANS) == 0;
    buffer_printf(&finding->summary, "step %lld of %s took %s against a typical %s, with %s more ",
                  (long long)row_int(row, "step"), row_text(row, "who"),
                  format_duration(row_int(row, "dur")).text,
                  format_duration(row_int(row, "typical_dur")).text,
                  format_duration(row_int(row, "more")).text);
    if (is_outside)
        buffer_append_string(&finding->summary, "outside any span");
    else
        buffer_printf(&finding->summary, "in '%s'", span);
    bool is_scattered = !row_text(row, "cause")[0];
    if (row_int(row, "alike") > 1)
        buffer_printf(&finding->summary, "; it is the worst of at least %lld slow steps %s",
                      (long long)row_int(row, "alike"),
                      is_scattered ? "whose delays fall in various spans" : "of that kind");
    buffer_append_string(&finding->advice, advice_for(is_scattered, is_outside));
}

static void report(struct sql *sql, struct finding *finding, sqlite3_stmt *row)
{
    int64_t ts = row_int(row, "ts");
    int64_t typical = row_int(row, "typical_dur");
    finding->cost = row_int(row, "cost");
    finding->window = (struct time_range){ts - typical, ts + row_int(row, "dur") + typical};
    describe(finding, row);
    finding_add_row_from(finding, row, "step");
    int64_t process_id = row_int(row, "process_id");
    SQL_ROWS grown = step_growth(sql, (struct step_place){process_id, ts},
                                 (struct step_place){process_id, row_int(row, "median_ts")});
    finding_add_rows(finding, "grown", sql, grown);
    SQL_ROWS steps = SQL_QUERY(sql,
                               "SELECT step, rank, dur, span FROM " EXAMINED
                               " WHERE coalesce(cause, '') = ? ORDER BY step",
                               sql_string(row_text(row, "cause")));
    finding_add_rows(finding, "steps", sql, steps);
}

/* The steps that were not examined are supposed to have the same causes, in proportion. */
static void report_causes(struct sql *sql, struct findings *findings)
{
    SQL_ROWS causes = SQL_QUERY(
        sql, "SELECT " WHO
             " AS who, process_id, ts, median_ts, more, cause, count(*) AS alike, max(excess),"
             " sum(excess) * all_excess / (SELECT total(excess) FROM " EXAMINED ") AS cost,"
             " step, rank, pid, dur, median AS typical_dur, span, processes AS slow_processes,"
             " count AS steady_steps, all_slow AS slow_steps_of_any_cause FROM " EXAMINED ","
             " (SELECT count(*) AS all_slow, total(most) AS all_excess FROM"
             "  (SELECT max(excess) AS most FROM doctor_slow GROUP BY job, step))"
             " GROUP BY cause ORDER BY cost DESC");
    while (sql_next(sql, causes))
        report(sql, findings_add(findings, "slow_step"), causes);
}

void check_slow_step(struct view *view, struct findings *findings)
{
    struct sql *sql = &view->reader.sql;
    list_outliers(sql);
    examine_worst(sql);
    merge_scattered(sql);
    report_causes(sql, findings);
    sql_script(sql, "DROP TABLE doctor_slow; DROP TABLE doctor_causes");
}
