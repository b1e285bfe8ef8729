/* The rank that the others wait for, step after step. */
#include "client/analysis/doctor/rule.h"

enum {
    SAMPLED_STRETCHES = 6,
    LEAST_STRETCH = 3, /* steps */
    MOST_RANK_STEPS = 20000,
};

/* While this table exists it stands in for the real one, so that `collective_waits` reads a sample.
 * That goes by step numbers, which agree between hosts where clocks may not. */
static void sample_collectives(struct doctor *doctor)
{
    struct sql *sql = doctor->sql;
    int64_t count = SQL_INT(sql, 0, "SELECT count(*) FROM steady_steps");
    double share = affordable_share(doctor);
    share = MIN(share, MOST_RANK_STEPS / (double)MAX(count, 1));
    int64_t numbers = SQL_INT(sql, 0, "SELECT count(DISTINCT step) FROM steady_steps");
    int64_t length = MAX((int64_t)(share * (double)numbers) / SAMPLED_STRETCHES, LEAST_STRETCH);
    if (share >= 1 || length * SAMPLED_STRETCHES >= numbers) {
        SQL_RUN(sql, "CREATE TEMP TABLE collectives AS SELECT * FROM main.collectives");
        return;
    }
    SQL_RUN(sql, "CREATE TEMP TABLE collectives AS SELECT * FROM main.collectives LIMIT 0");
    for (int64_t stretch = 0; stretch < SAMPLED_STRETCHES; stretch++)
        SQL_RUN(
            sql,
            "WITH chosen AS (SELECT DISTINCT step FROM steady_steps ORDER BY 1 LIMIT ? OFFSET ?)"
            " INSERT INTO temp.collectives SELECT * FROM main.collectives"
            " WHERE step BETWEEN (SELECT min(step) FROM chosen) AND (SELECT max(step) FROM chosen)",
            sql_int(length), sql_int(stretch * (numbers - length) / (SAMPLED_STRETCHES - 1)));
}

/* A span that is a collective by name alone may enclose one that has a number. */
static void list_rounds(struct doctor *doctor)
{
    sample_collectives(doctor);
    SQL_RUN(doctor->sql,
            "DELETE FROM temp.collectives WHERE seq ISNULL AND part <> 'kernel' AND process_id IN"
            " (SELECT process_id FROM temp.collectives WHERE waits_for_all AND seq NOTNULL)");
    CACHE_VIEW(doctor, "doctor_rounds");
    SQL_RUN(doctor->sql, "DROP TABLE temp.collectives");
}

/* Compares a round in which it is late by the usual amount with that of the rank that waits most.
 */
static void add_cause(struct sql *sql, struct finding *finding, struct rows *straggler)
{
    int64_t process_id = row_int(straggler, "process_id");
    ROWS(round, sql,
         "SELECT * FROM doctor_rounds WHERE process_id = ? ORDER BY behind DESC LIMIT 1 OFFSET ?",
         sql_int(process_id), sql_int(row_int(straggler, "late_rounds") / 2));
    if (!rows_next(round))
        return;
    int64_t ts = row_int(round, "ts");
    int64_t period = row_int(round, "period");
    finding->window = (struct time_range){ts - 2 * period, ts + period};
    const char *name = row_text(round, "name");
    buffer_printf(&finding->summary, " at '%.*s'", (int)MIN(strcspn(name, "("), 120), name);
    ROWS(peer, sql,
         "SELECT process_id, step_ts FROM doctor_rounds WHERE step = ? AND ifnull(job, '') = ? "
         "ORDER BY behind",
         sql_int(row_int(round, "step")), sql_string(row_text(round, "job")));
    if (!row_has(round, "step") || !rows_next(peer))
        return;
    compare_steps(sql, process_id, row_int(round, "step_ts"), row_int(peer, "process_id"),
                  row_int(peer, "step_ts"));
    ROWS(grown, sql, "SELECT * FROM doctor_step_growth");
    if (rows_peek(grown) && strcmp(row_text(grown, "span"), OUTSIDE_SPANS) != 0)
        buffer_printf(&finding->summary, ", as it spends %s more in '%s'",
                      format_duration(row_int(grown, "more_dur")).text, row_text(grown, "span"));
    finding_add_list(finding, "longer_than_on_a_waiting_rank", grown);
}

static void report(struct sql *sql, struct finding *finding, struct rows *row)
{
    finding->cost = row_int(row, "cost");
    buffer_printf(&finding->summary, "the other ranks wait for %s for %s of each %s (%.0f%%)",
                  who_is(row).text, format_duration(row_int(row, "delay_dur")).text,
                  format_duration(row_int(row, "round_dur")).text,
                  percent(row_int(row, "delay_dur"), row_int(row, "round_dur")));
    buffer_append_string(
        &finding->advice,
        "see whether that rank has more to do (longer samples, logging, "
        "checkpoints) and spread it; if not, look at its host's load and its GPU's "
        "clocks, and see whether the delay follows the rank to another host");
    finding_add_columns(finding, row, "rank");
    add_cause(sql, finding, row);
    ROWS(all, sql,
         "SELECT rank, host, behind / rounds AS delay_dur FROM doctor_stragglers"
         " WHERE coalesce(job, '') = ? ORDER BY 3 DESC LIMIT 8",
         sql_string(row_text(row, "job")));
    if (row_int(row, "late_ranks") > 1)
        finding_add_list(finding, "ranks", all);
}

void check_straggler(struct doctor *doctor)
{
    struct sql *sql = doctor->sql;
    if (SQL_INT(sql, 0, "SELECT count(DISTINCT coalesce(rank, -process_id)) FROM processes") < 2)
        return;
    list_rounds(doctor);
    ROWS(rows, sql, "SELECT * FROM doctor_worst_stragglers");
    while (rows_next(rows))
        report(sql, findings_add(doctor->findings, "straggler"), rows);
}
